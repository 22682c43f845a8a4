#include "support.h"

/// Checks that `hits` are the `count` nearest rows after the first `skipped_count`, and frees them.
static void check_nearest_rows(bitsieve_hits* hits, const float* query, size_t skipped_count,
                               size_t count) {
  CHECK(bitsieve_hits_size(hits) == count);
  for (size_t rank = 0; rank < count; ++rank) {
    const bitsieve_hit hit = bitsieve_hits_data(hits)[rank];
    CHECK(hit.id.integer == find_nearest_row(query, skipped_count + rank));
    CHECK(fabs(hit.score - compute_distance(query, vectors[hit.id.integer])) < 1e-5);
  }
  bitsieve_hits_free(hits);
}

static void test_searches_agree_with_brute_force(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_search_options* exact =
      MAKE_STRUCT(search_options, .k = 4, .exact = true, .threads = 2);
  bitsieve_hits* hits[3];
  CHECK_OK(bitsieve_search(db, vectors[9], dim, MAKE_STRUCT(search_options, .exact = true), hits));
  check_nearest_rows(hits[0], vectors[9], 0, 10);
  CHECK_OK(bitsieve_similar(db, make_integer_id(9), exact, hits));
  check_nearest_rows(hits[0], vectors[9], 1, 4);
  CHECK_ERROR(bitsieve_similar(db, make_integer_id(row_count), NULL, hits), BITSIEVE_NOT_FOUND,
              "200");
  CHECK_OK(bitsieve_search_batch(db, get_first_vectors(3), exact, hits));
  for (int i = 0; i < 3; ++i) check_nearest_rows(hits[i], vectors[i], 0, 4);

  const double radius = (compute_distance(vectors[9], vectors[find_nearest_row(vectors[9], 5)]) +
                         compute_distance(vectors[9], vectors[find_nearest_row(vectors[9], 6)])) /
                        2;
  CHECK_OK(bitsieve_search_range(db, vectors[9], dim, radius,
                                 MAKE_STRUCT(range_options, .exact = true), hits));
  check_nearest_rows(hits[0], vectors[9], 0, 6);
  CHECK_OK(bitsieve_search_range(db, vectors[9], dim, radius,
                                 MAKE_STRUCT(range_options, .limit = 2), hits));
  check_nearest_rows(hits[0], vectors[9], 0, 2);
  CHECK_OK(bitsieve_search_range(db, vectors[9], dim, 99,
                                 MAKE_STRUCT(range_options, .where = "{\"group\":9}"), hits));
  check_nearest_rows(hits[0], vectors[9], 0, 0);
  CHECK_OK(bitsieve_close(db));
}

static void test_hits_provide_text_and_statistics(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_hits* hits;
  CHECK_OK(bitsieve_search(
      db, vectors[6], dim,
      MAKE_STRUCT(search_options, .k = 99, .where = "{\"group\":2}", .exact = true), &hits));
  CHECK_OK(bitsieve_close(db));
  CHECK(bitsieve_hits_size(hits) == row_count / 4);
  bitsieve_text text;
  CHECK(bitsieve_hits_document(hits, 0, &text) == BITSIEVE_OK && text_equals(text, "row 6"));
  CHECK(bitsieve_hits_metadata(hits, 1, &text) == BITSIEVE_OK &&
        text_equals(text, "{\"group\":2}"));
  CHECK_INVALID_ARGUMENT(bitsieve_hits_document(hits, row_count, &text), "no hit");
  char* report;
  CHECK_OK(bitsieve_hits_stats(hits, &report));
  CHECK(strstr(report, "\"plan\":\"exact\"") != NULL);
  bitsieve_free(report);
  bitsieve_hits_free(hits);
}

static void test_search_applies_group_by_and_validates_options(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_hits* hits;
  CHECK_OK(bitsieve_search(db, vectors[0], dim, MAKE_STRUCT(search_options, .group_by = "group"),
                           &hits));
  CHECK(bitsieve_hits_size(hits) == 4);
  bitsieve_hits_free(hits);
  CHECK_INVALID_ARGUMENT(
      bitsieve_search(db, vectors[0], dim, MAKE_STRUCT(search_options, .recall = 2), &hits),
      "recall");
  CHECK_INVALID_ARGUMENT(
      bitsieve_search(db, vectors[0], dim, MAKE_STRUCT(search_options, .diversity = 2), &hits),
      "diversity");
  CHECK_OK(bitsieve_close(db));
}

static void test_duplicates_returns_groups_of_ids(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_id copies[] = {make_integer_id(500), make_integer_id(501)};
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = copies, .vectors = get_first_vectors(2))));
  bitsieve_groups* groups;
  CHECK_OK(bitsieve_duplicates(db, 0.01, NULL, &groups));
  CHECK(bitsieve_groups_size(groups) == 2);
  for (int i = 0; i < 2; ++i) {
    const bitsieve_group group = bitsieve_groups_data(groups)[i];
    CHECK(group.count == 2 && group.ids[0].integer == i && group.ids[1].integer == 500 + i);
  }
  bitsieve_groups_free(groups);
  CHECK_OK(bitsieve_close(db));
}

static void test_get_group_key_is_equal_only_within_a_group(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_search_options* options =
      MAKE_STRUCT(search_options, .group_by = "group", .exact = true);
  // The best hits are rows 0 and 4, which are in one group, and row 1.
  const int query_rows[] = {0, 4, 1};
  bitsieve_hits* hits[3];
  bitsieve_text keys[3];
  for (int i = 0; i < 3; ++i) {
    CHECK_OK(bitsieve_search(db, vectors[query_rows[i]], dim, options, &hits[i]));
    CHECK_OK(bitsieve_hits_get_group_key(hits[i], 0, &keys[i]));
    CHECK(keys[i].data != NULL);
  }
  for (int i = 1; i < 3; ++i) {
    const bool is_equal =
        keys[i].size == keys[0].size && memcmp(keys[i].data, keys[0].data, keys[0].size) == 0;
    CHECK(is_equal == (query_rows[i] % 4 == 0));
  }
  for (int i = 0; i < 3; ++i) bitsieve_hits_free(hits[i]);

  CHECK_OK(bitsieve_search(db, vectors[0], dim, NULL, hits));
  CHECK_OK(bitsieve_hits_get_group_key(hits[0], 0, keys));
  CHECK(keys[0].data == NULL);
  bitsieve_hits_free(hits[0]);
  CHECK_OK(bitsieve_close(db));
}

void run_search_tests(void) {
  RUN_TEST(test_get_group_key_is_equal_only_within_a_group);
  RUN_TEST(test_searches_agree_with_brute_force);
  RUN_TEST(test_hits_provide_text_and_statistics);
  RUN_TEST(test_search_applies_group_by_and_validates_options);
  RUN_TEST(test_duplicates_returns_groups_of_ids);
}
