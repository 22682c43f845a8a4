#include <unistd.h>

#include "support.h"

static void test_get_returns_rows_that_outlive_the_database(void) {
  CHECK_OK(bitsieve_close(create_populated_database()));
  bitsieve_database* db;
  CHECK_OK(bitsieve_open("db", MAKE_STRUCT(open_options, .readonly = true), &db));
  size_t actual_dim;
  CHECK_OK(bitsieve_dim(db, &actual_dim));
  CHECK(actual_dim == dim && count_rows(db, NULL) == row_count);
  CHECK_INVALID_ARGUMENT(bitsieve_delete_where(db, "{\"group\":1}", NULL), "read");

  const bitsieve_id ids[] = {make_integer_id(7), make_integer_id(-5)};
  bitsieve_rows* result;
  CHECK_OK(bitsieve_get(db, ids, 2, &result));
  CHECK_OK(bitsieve_close(db));
  const bitsieve_row* row = bitsieve_rows_data(result);
  CHECK(bitsieve_rows_size(result) == 2);
  CHECK(row[0].id.integer == 7 && row[0].id.string.data == NULL && row[0].dim == dim);
  CHECK(compute_distance(row[0].vector, vectors[7]) == 0);
  CHECK(text_equals(row[0].document, "row 7") && text_equals(row[0].metadata, "{\"group\":3}"));
  CHECK(row[1].id.integer == -5 && row[1].vector == NULL && row[1].document.data == NULL);
  bitsieve_rows_free(result);
}

static void test_upsert_preserves_null_bytes_and_empty_text(void) {
  const bitsieve_id ids[] = {
      {.string = {"a\0b", 3}}, {.string = {"a\0c", 3}}, {.string = bitsieve_text_of("é")}};
  const bitsieve_text documents[] = {{"x\0y", 3}, bitsieve_text_of(""), bitsieve_text_of(NULL)};
  bitsieve_database* db;
  CHECK_OK(bitsieve_open("db", MAKE_STRUCT(open_options, .dim = dim), &db));
  CHECK_OK(bitsieve_upsert(
      db, MAKE_STRUCT(batch, .ids = ids, .vectors = get_first_vectors(3), .documents = documents)));
  bitsieve_rows* result;
  CHECK_OK(bitsieve_get(db, ids, 3, &result));
  const bitsieve_row* row = bitsieve_rows_data(result);
  CHECK(row[0].document.size == 3 && memcmp(row[0].document.data, "x\0y", 3) == 0);
  CHECK(text_equals(row[1].document, "") && row[2].document.data == NULL);

  for (int i = 0; i < 3; ++i) {
    bitsieve_hits* hits;
    bitsieve_text document;
    CHECK_OK(bitsieve_search(db, vectors[i], dim, NULL, &hits));
    CHECK_OK(bitsieve_hits_document(hits, 0, &document));
    const bitsieve_text id = bitsieve_hits_data(hits)->id.string;
    CHECK(id.size == ids[i].string.size && memcmp(id.data, ids[i].string.data, id.size) == 0);
    CHECK(document.size == documents[i].size && (document.data == NULL) == (i == 2));
    bitsieve_hits_free(hits);
  }
  bitsieve_rows_free(result);
  CHECK_OK(bitsieve_close(db));
}

static void test_upsert_preserves_extreme_integer_ids(void) {
  const bitsieve_id ids[] = {make_integer_id(INT64_MIN), make_integer_id(0),
                             make_integer_id(INT64_MAX)};
  bitsieve_database* db;
  CHECK_OK(bitsieve_open("db", MAKE_STRUCT(open_options, .dim = dim), &db));
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = ids, .vectors = get_first_vectors(3))));
  for (int i = 0; i < 3; ++i) {
    bitsieve_hits* hits;
    CHECK_OK(bitsieve_search(db, vectors[i], dim, NULL, &hits));
    CHECK(bitsieve_hits_data(hits)->id.integer == ids[i].integer);
    bitsieve_hits_free(hits);
  }
  CHECK_OK(bitsieve_close(db));
}

static void test_delete_counts_rows_and_does_not_affect_a_cursor(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_cursor* cursor;
  CHECK_OK(bitsieve_scan(db, "{\"group\":1}", &cursor));

  const bitsieve_id ids[] = {make_integer_id(0), make_integer_id(row_count)};
  size_t deleted;
  bool is_present;
  CHECK_OK(bitsieve_delete(db, ids, 2, &deleted));
  CHECK(deleted == 1);
  CHECK_OK(bitsieve_delete_where(db, "{\"group\":1}", &deleted));
  CHECK(deleted == row_count / 4 && count_rows(db, "{\"group\":1}") == 0);
  CHECK(bitsieve_contains(db, make_integer_id(0), &is_present) == BITSIEVE_OK && !is_present);
  CHECK(bitsieve_contains(db, make_integer_id(2), &is_present) == BITSIEVE_OK && is_present);

  int occurrence_counts[row_count] = {0};
  for (size_t size = 1; size > 0;) {
    bitsieve_rows* page;
    CHECK_OK(bitsieve_cursor_next(cursor, 7, &page));
    size = bitsieve_rows_size(page);
    CHECK(size <= 7);
    for (size_t i = 0; i < size; ++i) ++occurrence_counts[bitsieve_rows_data(page)[i].id.integer];
    bitsieve_rows_free(page);
  }
  for (int i = 0; i < row_count; ++i) CHECK(occurrence_counts[i] == (i % 4 == 1));
  bitsieve_cursor_free(cursor);
  CHECK_OK(bitsieve_close(db));
}

static void test_open_applies_its_options(void) {
  bitsieve_database* db;
  CHECK_OK(bitsieve_open(
      "db",
      MAKE_STRUCT(open_options, .dim = dim, .metric = "dot", .durability = "process",
                  .rescore = "int4", .originals = "fp16", .index_dim = 8, .degree = 20,
                  .model = "m1", .threads = 1, .rescore_memory_bytes = BITSIEVE_WHOLE_TIER,
                  .result_cache_bytes = 1 << 20),
      &db));
  const char* settings[] = {"\"metric\":\"dot\"", "\"rescore\":\"int4\"", "\"originals\":\"fp16\"",
                            "\"index_dim\":8",    "\"degree\":20",        "\"model\":\"m1\""};
  for (int i = 0; i < 6; ++i) CHECK(stats_contain(db, settings[i]));
  CHECK_OK(bitsieve_close(db));
}

static void test_insert_rows_allocates_ids_after_the_stored_ones(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_id text_id = {.string = bitsieve_text_of("text")};
  CHECK_INVALID_ARGUMENT(bitsieve_validate_batch(db, MAKE_STRUCT(batch, .ids = &text_id,
                                                                 .vectors = get_first_vectors(1))),
                         "integer ids");
  bitsieve_rows* inserted;
  CHECK_INVALID_ARGUMENT(
      bitsieve_insert_rows(db, MAKE_STRUCT(batch, .ids = &text_id, .vectors = get_first_vectors(1)),
                           &inserted),
      "ids must be null");
  CHECK_OK(
      bitsieve_insert_rows(db, MAKE_STRUCT(batch, .vectors = get_first_vectors(2)), &inserted));
  CHECK(bitsieve_rows_size(inserted) == 2 &&
        bitsieve_rows_data(inserted)[1].id.integer == row_count + 1);
  bitsieve_rows_free(inserted);
  char* settings;
  CHECK_OK(bitsieve_get_settings(db, &settings));
  CHECK(get_report_number(settings, "next_id") == row_count + 2);
  bitsieve_free(settings);

  CHECK(rename("db", "moved") == 0);
  CHECK_ERROR(bitsieve_delete_where(db, "{\"group\":1}", NULL), BITSIEVE_STALE_HANDLE, "moved");
  CHECK_OK(bitsieve_close(db));
}

static void check_resume_tokens(const bitsieve_database* db, const char* expected_json) {
  char* report;
  CHECK_OK(bitsieve_list_resume_tokens(db, &report));
  CHECK(strcmp(report, expected_json) == 0);
  bitsieve_free(report);
}

static void test_resume_tokens_commit_with_their_batch_and_persist(void) {
  bitsieve_database* db = create_populated_database();
  check_resume_tokens(db, "{}");
  const bitsieve_id id = make_integer_id(row_count);
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = &id, .vectors = get_first_vectors(1),
                                           .resume_key = "a", .resume_value = "1")));
  bitsieve_rows* inserted_rows;
  CHECK_OK(bitsieve_insert_rows(
      db,
      MAKE_STRUCT(batch, .vectors = get_first_vectors(1), .resume_key = "b", .resume_value = "2"),
      &inserted_rows));
  bitsieve_rows_free(inserted_rows);
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .resume_key = "a", .resume_value = "3")));

  const float nan_vector[dim] = {NAN};
  CHECK_INVALID_ARGUMENT(
      bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = &id, .vectors = {nan_vector, 1, dim},
                                      .resume_key = "a", .resume_value = "4")),
      "NaN");
  CHECK_INVALID_ARGUMENT(bitsieve_upsert(db, MAKE_STRUCT(batch, .resume_key = "a")),
                         "resume_value is null");
  CHECK_OK(bitsieve_close(db));

  CHECK_OK(bitsieve_open("db", NULL, &db));
  CHECK(count_rows(db, NULL) == row_count + 2);
  check_resume_tokens(db, "{\"a\":\"3\",\"b\":\"2\"}");
  CHECK_OK(bitsieve_remove_resume_token(db, "a"));
  CHECK_OK(bitsieve_remove_resume_token(db, "unknown"));
  CHECK_INVALID_ARGUMENT(bitsieve_remove_resume_token(db, NULL), "key is null");
  check_resume_tokens(db, "{\"b\":\"2\"}");
  CHECK_OK(bitsieve_close(db));
}

static void test_read_settings_works_while_a_writer_is_open(void) {
  bitsieve_database* db = create_populated_database();
  CHECK_OK(bitsieve_checkpoint(db));
  char* report;
  CHECK_OK(bitsieve_read_settings("db", &report));
  CHECK(get_report_number(report, "dim") == dim && strstr(report, "\"metric\":\"l2\"") != NULL);
  CHECK(get_report_number(report, "next_id") == row_count);
  bitsieve_free(report);
  CHECK_ERROR(bitsieve_read_settings("missing", &report), BITSIEVE_NOT_FOUND, "missing");
  CHECK(report == NULL);
  CHECK_OK(bitsieve_close(db));
}

static void test_remove_if_unused_removes_only_a_new_unwritten_database(void) {
  const bitsieve_open_options* options =
      MAKE_STRUCT(open_options, .dim = dim, .remove_if_unused = 1);
  bitsieve_database* db;
  CHECK_OK(bitsieve_open("unused", options, &db));
  CHECK_OK(bitsieve_close(db));
  CHECK(access("unused", F_OK) != 0);

  const bitsieve_id id = make_integer_id(1);
  CHECK_OK(bitsieve_open("written", options, &db));
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = &id, .vectors = get_first_vectors(1))));
  CHECK_OK(bitsieve_close(db));
  CHECK_OK(bitsieve_read_settings("written", NULL));

  CHECK_OK(bitsieve_open("existing", MAKE_STRUCT(open_options, .dim = dim), &db));
  CHECK_OK(bitsieve_close(db));
  CHECK_OK(bitsieve_open("existing", options, &db));
  CHECK_OK(bitsieve_close(db));
  CHECK_OK(bitsieve_read_settings("existing", NULL));
}

void run_row_tests(void) {
  RUN_TEST(test_resume_tokens_commit_with_their_batch_and_persist);
  RUN_TEST(test_read_settings_works_while_a_writer_is_open);
  RUN_TEST(test_remove_if_unused_removes_only_a_new_unwritten_database);
  RUN_TEST(test_insert_rows_allocates_ids_after_the_stored_ones);
  RUN_TEST(test_get_returns_rows_that_outlive_the_database);
  RUN_TEST(test_upsert_preserves_null_bytes_and_empty_text);
  RUN_TEST(test_upsert_preserves_extreme_integer_ids);
  RUN_TEST(test_delete_counts_rows_and_does_not_affect_a_cursor);
  RUN_TEST(test_open_applies_its_options);
}
