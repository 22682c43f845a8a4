#include "support.h"

enum { new_dim = 8 };

static void check_report(char* report, const char* key, double expected) {
  CHECK(fabs(get_report_number(report, key) - expected) < 1e-6);
  bitsieve_free(report);
}

static void test_backup_and_repair_keep_every_row(void) {
  bitsieve_database* db = create_populated_database();
  char* report;
  CHECK_OK(bitsieve_checkpoint(db));
  CHECK_OK(bitsieve_delete_where(db, "{\"group\":0}", NULL));
  CHECK_OK(bitsieve_compact(db));
  CHECK_OK(bitsieve_verify(db, &report));
  check_report(report, "rows", 150);
  CHECK_OK(bitsieve_backup(db, "copy"));
  CHECK_OK(bitsieve_close(db));
  CHECK_OK(bitsieve_repair("copy", "repaired", &report));
  check_report(report, "rows_saved", 150);
}

static void test_evaluate_uses_judgements_and_labels(void) {
  bitsieve_database* db = create_populated_database();
  // The relevant row is at rank 0 for the first query, and at rank 1 for the second.
  const bitsieve_judgement relevance[] = {{1, make_integer_id(find_nearest_row(vectors[1], 1)), 1},
                                          {0, make_integer_id(0), 1}};
  const char* labels[] = {"head", "tail"};
  bitsieve_evaluate_options* options = MAKE_STRUCT(
      evaluate_options, .queries = get_first_vectors(2), .labels = labels, .relevance = relevance,
      .relevance_count = 2, .search = MAKE_STRUCT(search_options, .exact = true));
  char* report;
  CHECK_OK(bitsieve_evaluate(db, options, &report));
  CHECK(strstr(report, "\"tail\"") != NULL);
  CHECK(fabs(get_report_number(report, "ndcg") - (1 + 1 / log2(3)) / 2) < 1e-3);
  check_report(report, "recall", 1);
  options->queries.count = 1;
  CHECK_INVALID_ARGUMENT(bitsieve_evaluate(db, options, &report), "query 1");

  CHECK_INVALID_ARGUMENT(bitsieve_tune(db, get_first_vectors(3), 10, NULL), " 3");
  CHECK_OK(bitsieve_tune(db, get_first_vectors(30), 10, &report));
  CHECK(strstr(report, "\"tuned_queries\"") != NULL);
  bitsieve_free(report);
  CHECK_OK(bitsieve_close(db));
}

static void test_sweep_and_plan_use_their_options(void) {
  bitsieve_database* db = create_populated_database();
  char* report;
  char* page;
  CHECK_OK(
      bitsieve_sweep(db, MAKE_STRUCT(sweep_options, .queries = get_first_vectors(5), .target = 0.5),
                     &report, &page));
  CHECK(strstr(page, "<svg") != NULL);
  bitsieve_free(page);
  check_report(report, "target", 0.5);
  CHECK_OK(bitsieve_close(db));

  CHECK_OK(bitsieve_plan(MAKE_STRUCT(plan_options, .rows = 1000000, .dim = 768, .ram_bytes = 1000),
                         &report));
  CHECK(strstr(report, "\"fits\":false") != NULL &&
        get_report_number(report, "disk_bytes") > 768 * 4e6);
  check_report(report, "rows", 1e6);
}

static bool count_and_continue(const bitsieve_progress* progress, void* call_count) {
  CHECK(strlen(progress->phase) > 0 && progress->elapsed_s >= 0);
  ++*(int*)call_count;
  return true;
}

static bool count_and_cancel(const bitsieve_progress* progress, void* call_count) {
  return !count_and_continue(progress, call_count);
}

static void test_rebuild_reports_progress_and_can_be_cancelled(void) {
  bitsieve_database* db = create_populated_database();
  const bitsieve_rebuild_options* reduced_options =
      MAKE_STRUCT(rebuild_options, .index_dim = new_dim, .rescore = "int4",
                  .sample = get_first_vectors(row_count));
  char* report;
  int call_count = 0;
  bitsieve_monitor(count_and_cancel, &call_count, 0);
  CHECK(bitsieve_rebuild(db, reduced_options, &report) == BITSIEVE_CANCELLED);
  CHECK(call_count == 1 && report == NULL && stats_contain(db, "\"rescore\":\"int8\""));

  bitsieve_monitor(count_and_continue, &call_count, 0);
  CHECK_OK(bitsieve_rebuild(db, reduced_options, &report));
  check_report(report, "index_dim", new_dim);
  CHECK(call_count > 1 && stats_contain(db, "\"rescore\":\"int4\"") &&
        count_rows(db, NULL) == row_count);

  call_count = 0;
  bitsieve_monitor(NULL, NULL, 0);
  CHECK_INVALID_ARGUMENT(
      bitsieve_rebuild(db, MAKE_STRUCT(rebuild_options, .originals = "none"), NULL), "allow_loss");
  CHECK_OK(bitsieve_rebuild(
      db, MAKE_STRUCT(rebuild_options, .originals = "fp16", .allow_loss = true), NULL));
  CHECK(call_count == 0 && stats_contain(db, "\"originals\":\"fp16\""));
  CHECK_OK(bitsieve_close(db));
}

/// The new embedding of a row is the first half of its old one.
static void put_pending_rows(bitsieve_migration* migration, size_t count) {
  bitsieve_rows* pending;
  CHECK_OK(bitsieve_migration_pending(migration, count, &pending));
  CHECK(bitsieve_rows_size(pending) == count);
  const bitsieve_row* row = bitsieve_rows_data(pending);
  float new_vectors[row_count][new_dim];
  for (size_t i = 0; i < count; ++i) {
    CHECK(row[i].vector == NULL && memcmp(row[i].document.data, "row ", 4) == 0);
    memcpy(new_vectors[i], vectors[row[i].id.integer], sizeof new_vectors[i]);
  }
  size_t stored;
  CHECK_OK(bitsieve_migration_put(migration, row,
                                  (bitsieve_vectors){new_vectors[0], count, new_dim}, &stored));
  CHECK(stored == count);
  bitsieve_rows_free(pending);
}

static void test_migration_commit_switches_to_the_new_embeddings(void) {
  bitsieve_database* db = create_populated_database();
  bitsieve_migration* migration;
  CHECK_OK(bitsieve_migrate(db, MAKE_STRUCT(migrate_options, .dim = new_dim, .model = "half"),
                            &migration));
  put_pending_rows(migration, 50);
  const bitsieve_id extra_id = make_integer_id(row_count);
  CHECK_OK(bitsieve_upsert(db, MAKE_STRUCT(batch, .ids = &extra_id, .vectors = get_first_vectors(1),
                                           .next_vectors = {vectors[0], 1, new_dim})));
  size_t count;
  CHECK(bitsieve_migration_remaining(migration, &count) == BITSIEVE_OK && count == row_count - 50);
  CHECK_INVALID_ARGUMENT(bitsieve_migration_commit(migration), "pending");
  put_pending_rows(migration, row_count - 50);

  bitsieve_hits* hits;
  char* report;
  double overlap;
  CHECK_OK(bitsieve_migration_search(migration, vectors[9], new_dim, NULL, &hits));
  CHECK(bitsieve_hits_data(hits)->id.integer == 9);
  bitsieve_hits_free(hits);
  CHECK_OK(bitsieve_migration_evaluate(
      migration, MAKE_STRUCT(evaluate_options, .queries = {vectors[0], 6, new_dim}), &report));
  check_report(report, "queries", 6);
  CHECK_OK(bitsieve_migration_overlap(migration, 10, &overlap));
  CHECK(overlap > 0.1 && overlap < 0.9);

  CHECK_OK(bitsieve_migration_commit(migration));
  CHECK(bitsieve_dim(db, &count) == BITSIEVE_OK && count == new_dim);
  CHECK(stats_contain(db, "\"model\":\"half\""));
  CHECK_OK(bitsieve_close(db));
  CHECK(bitsieve_migration_remaining(migration, &count) == BITSIEVE_INVALID_ARGUMENT);
  bitsieve_migration_free(migration);
}

static void test_abort_and_abandon_remove_a_migration(void) {
  bitsieve_database* db = create_populated_database();
  for (int with_handle = 0; with_handle < 2; ++with_handle) {
    bitsieve_migration* migration;
    CHECK_OK(bitsieve_migrate(db, MAKE_STRUCT(migrate_options, .dim = new_dim, .metric = "dot"),
                              &migration));
    CHECK(!stats_contain(db, "\"unfinished\":null"));
    CHECK_OK(with_handle ? bitsieve_migration_abort(migration) : bitsieve_abandon(db));
    CHECK(stats_contain(db, "\"unfinished\":null"));
    bitsieve_migration_free(migration);
  }
  CHECK_OK(bitsieve_close(db));
}

void run_maintenance_tests(void) {
  RUN_TEST(test_backup_and_repair_keep_every_row);
  RUN_TEST(test_evaluate_uses_judgements_and_labels);
  RUN_TEST(test_sweep_and_plan_use_their_options);
  RUN_TEST(test_rebuild_reports_progress_and_can_be_cancelled);
  RUN_TEST(test_migration_commit_switches_to_the_new_embeddings);
  RUN_TEST(test_abort_and_abandon_remove_a_migration);
}
