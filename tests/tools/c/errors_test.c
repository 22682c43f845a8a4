#include <pthread.h>
#include <stdlib.h>

#include "support.h"

static void test_open_returns_a_status_and_null_on_failure(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_database* other = db;
  CHECK_ERROR(bitsieve_open("missing", NULL, &other), BITSIEVE_NOT_FOUND, "missing");
  CHECK(other == NULL);
  CHECK_ERROR(bitsieve_open("db", NULL, &other), BITSIEVE_LOCKED, "db");
  CHECK_INVALID_ARGUMENT(
      bitsieve_open("new", MAKE_STRUCT(open_options, .dim = 2, .metric = "euclid"), &other), "l2");
  CHECK_OK(bitsieve_close(db));

  FILE* manifest = fopen("db/manifest", "w");
  CHECK(manifest != NULL && fclose(manifest) == 0);
  CHECK_ERROR(bitsieve_open("db", NULL, &db), BITSIEVE_CORRUPTION, "manifest");
}

static void test_upsert_rejects_nan_and_reports_the_row_and_reason(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_id ids[] = {make_integer_id(row_count), make_integer_id(row_count + 1)};
  float values[2 * dim] = {0};
  values[dim] = NAN;
  CHECK_INVALID_ARGUMENT(
      bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = ids, .vectors = {values, 2, dim})), "row 1");
  CHECK(bitsieve_last_error_row() == 1 && count_rows(db, NULL) == row_count);
  CHECK(strncmp(bitsieve_last_error(), "row 1: ", 7) == 0);
  CHECK(strcmp(bitsieve_last_error_reason(), bitsieve_last_error() + 7) == 0);
  CHECK(strstr(bitsieve_last_error_reason(), "NaN") != NULL);
  CHECK_INVALID_ARGUMENT(bitsieve_delete_where(db, NULL, NULL), "every row");
  CHECK(bitsieve_last_error_row() == -1);
  CHECK(strcmp(bitsieve_last_error_reason(), bitsieve_last_error()) == 0);
  CHECK_OK(bitsieve_close(db));
}

static void test_calls_reject_null_pointers_and_wrong_shapes(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_hits* hits[2];
  CHECK_INVALID_ARGUMENT(bitsieve_open(NULL, NULL, &(bitsieve_database*){NULL}), "path is null");
  CHECK_INVALID_ARGUMENT(bitsieve_compact(NULL), "db is null");
  CHECK_INVALID_ARGUMENT(bitsieve_upsert(db, NULL), "batch is null");
  CHECK_INVALID_ARGUMENT(bitsieve_upsert(db, MAKE_STRUCT(batch, .vectors = get_first_vectors(2))),
                         "ids is null");
  CHECK_INVALID_ARGUMENT(
      bitsieve_upsert(db, MAKE_STRUCT(batch, .vectors = {vectors[0], SIZE_MAX, dim})), "cannot be");
  CHECK_INVALID_ARGUMENT(bitsieve_search(db, NULL, dim, NULL, hits), "query is null");
  CHECK_INVALID_ARGUMENT(bitsieve_search(db, vectors[0], dim, NULL, NULL), "result is null");
  CHECK_INVALID_ARGUMENT(bitsieve_search(db, vectors[0], dim - 1, NULL, hits), "15");
  // These two vectors have the same total length as one valid query.
  const bitsieve_vectors half_vectors = {vectors[0], 2, dim / 2};
  CHECK_INVALID_ARGUMENT(bitsieve_search_batch(db, half_vectors, NULL, hits),
                         "16 dimensions, got 8");
  CHECK(hits[0] == NULL && hits[1] == NULL && bitsieve_hits_size(NULL) == 0);

  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = NULL)));
  CHECK_OK(bitsieve_close(db));
  CHECK_OK(bitsieve_close(NULL));
}

static size_t count_hits(const bitsieve_database* db, const void* options) {
  bitsieve_hits* hits;
  CHECK_OK(bitsieve_search(db, vectors[0], dim, options, &hits));
  const size_t count = bitsieve_hits_size(hits);
  bitsieve_hits_free(hits);
  return count;
}

static void test_search_reads_options_of_older_and_newer_headers(void) {
  bitsieve_database* db = create_populated_database();
  // The struct is on the heap, where AddressSanitizer detects a read past its end.
  size_t* older_options = malloc(2 * sizeof *older_options);
  older_options[0] = 2 * sizeof *older_options;
  older_options[1] = 3;
  CHECK(count_hits(db, older_options) == 3);
  free(older_options);

  struct {
    bitsieve_search_options current;
    size_t added_field;
  } newer_options = {.current = {.struct_size = sizeof newer_options, .k = 4}};
  CHECK(count_hits(db, &newer_options) == 4);
  bitsieve_hits* hits;
  newer_options.added_field = 1;
  CHECK_INVALID_ARGUMENT(bitsieve_search(db, vectors[0], dim, &newer_options.current, &hits),
                         bitsieve_version());
  newer_options.current.struct_size = 0;
  CHECK_INVALID_ARGUMENT(bitsieve_search(db, vectors[0], dim, &newer_options.current, &hits),
                         "struct_size");
  CHECK_OK(bitsieve_close(db));
}

static void* fail_on_another_thread(void* unused) {
  CHECK(strlen(bitsieve_last_error()) == 0);
  CHECK_INVALID_ARGUMENT(bitsieve_checkpoint(NULL), "db is null");
  return unused;
}

static void test_last_error_is_thread_local(void) {
  CHECK_INVALID_ARGUMENT(bitsieve_repair(NULL, "new", NULL), "source is null");
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fail_on_another_thread, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
  CHECK(strcmp(bitsieve_last_error(), "source is null") == 0);
}

static void test_last_error_parameter_lists_the_option_fields(void) {
  bitsieve_database* db = create_populated_database();
  CHECK_INVALID_ARGUMENT(
      bitsieve_upsert(db, MAKE_STRUCT(batch, .resume_key = "", .resume_value = "1")),
      "resume_token");
  const char* name = bitsieve_last_error_parameter(0);
  CHECK(name != NULL && strcmp(name, "resume_token") == 0);
  CHECK(bitsieve_last_error_parameter(1) == NULL);
  CHECK_INVALID_ARGUMENT(bitsieve_compact(NULL), "db is null");
  CHECK(bitsieve_last_error_parameter(0) == NULL);
  CHECK_OK(bitsieve_close(db));
}

void run_error_tests(void) {
  RUN_TEST(test_last_error_parameter_lists_the_option_fields);
  RUN_TEST(test_open_returns_a_status_and_null_on_failure);
  RUN_TEST(test_upsert_rejects_nan_and_reports_the_row_and_reason);
  RUN_TEST(test_calls_reject_null_pointers_and_wrong_shapes);
  RUN_TEST(test_search_reads_options_of_older_and_newer_headers);
  RUN_TEST(test_last_error_is_thread_local);
}
