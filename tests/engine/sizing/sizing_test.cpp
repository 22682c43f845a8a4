#include <doctest/doctest.h>

#include <cmath>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("evaluate agrees with brute force, and caches the ground truth until a write") {
  const TemporaryDirectory directory;
  const Vectors base = make_gaussian_vectors(3000, 40, 1);
  const Vectors queries = make_gaussian_vectors(30, 40, 2);
  Database db = open_deterministic(directory / "db", {.dim = 40});
  add_rows(db, base);
  EvaluateOptions options{
      .queries = queries.values, .search = {.k = 5, .ef = 12}, .truth_cache = directory / "truth"};
  for (std::size_t i = 0; i < queries.size(); ++i)
    options.labels.emplace_back(i < 10 ? "head" : "tail");

  const Evaluation result = db.evaluate(options);
  CHECK(!result.truth_was_cached);
  CHECK(result.overall.recall < 0.95);
  CHECK(result.overall.recall ==
        doctest::Approx(compute_mean_recall(db, base, queries, options.search)));
  const Vectors head_queries{40, {queries.values.begin(), queries.values.begin() + 400}};
  CHECK(result.groups.at("head").recall ==
        doctest::Approx(compute_mean_recall(db, base, head_queries, options.search)));
  CHECK(result.groups.at("tail").queries == 20);
  CHECK(result.recall_after.codes < result.recall_after.rescore);
  CHECK(result.reads.codes > result.reads.rescore);
  CHECK(result.reads.originals >= 5);
  CHECK((0 < result.p50_us && result.p50_us <= result.p95_us && result.p95_us <= result.p99_us));

  const Database reader = Database::open(directory / "db", {.readonly = true});
  const Evaluation reader_result = reader.evaluate(
      {.queries = queries.values, .search = {.exact = true}, .truth_cache = directory / "truth"});
  CHECK(reader_result.truth_was_cached);
  CHECK(reader_result.overall.recall == 1);
  db.upsert({{0}, queries[0]});
  CHECK(!db.evaluate(options).truth_was_cached);
  CHECK(db.evaluate().overall.queries == 200);
  options.labels.pop_back();
  CHECK(capture_error_text([&] { db.evaluate(options); }) ==
        "invalid_argument: there are 30 queries but 29 labels");
}

TEST_CASE("truth_cache files are private, hold no id, and are replaced when corrupt") {
  namespace fs = std::filesystem;
  const TemporaryDirectory directory;
  const Vectors base = make_gaussian_vectors(300, 16, 1);
  Batch batch{{}, base.values};
  for (std::size_t row = 0; row < base.size(); ++row)
    batch.ids.emplace_back("patient-" + std::to_string(row));
  Database db = open_deterministic(directory / "db", {.dim = 16});
  db.upsert(batch);
  // The query is row 7, so that row ranks first and NDCG is 1 only if its id is restored.
  const EvaluateOptions options{
      .queries = base[7], .relevance = {{{"patient-7", 1}}}, .truth_cache = directory / "truth"};
  const auto evaluate_in_new_handle = [&] {
    return Database::open(directory / "db", {.readonly = true}).evaluate(options);
  };
  CHECK(!evaluate_in_new_handle().truth_was_cached);
  const Evaluation cached_result = evaluate_in_new_handle();
  CHECK(cached_result.truth_was_cached);
  CHECK(cached_result.overall.exact_ndcg == 1);

  const auto files = read_directory(directory / "truth");
  REQUIRE(files.size() == 1);
  auto [name, bytes] = *files.begin();
  const Path path = directory / "truth" / name;
  CHECK(!bytes.contains("patient"));
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(fs::status(directory / "truth").permissions() == fs::perms::owner_all);

  bytes[20] ^= 1;
  for (const std::string& corrupt_bytes : {bytes, bytes.substr(0, 11), std::string()}) {
    write_file(path, corrupt_bytes);
    CHECK(!evaluate_in_new_handle().truth_was_cached);
    CHECK(evaluate_in_new_handle().truth_was_cached);
  }
  CHECK(capture_error_text([&] {
          db.evaluate({.truth_cache = path / "below a file"});
        }).starts_with("io_error: cannot write the truth_cache file"));
}

TEST_CASE("evaluate computes NDCG by its standard definition") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1, .metric = Metric::l2});
  db.upsert({make_id_range(0, 4), std::vector<float>{1, 2, 3, 4}});
  const std::vector<float> queries{0, 0};
  const Quality quality =
      db.evaluate({.queries = queries, .search = {.k = 1}, .relevance = {{{1, 1.0}, {2, 3.0}}, {}}})
          .overall;
  const double expected = (1 / std::log2(3) + 3 / std::log2(4)) / (3 + 1 / std::log2(3));
  CHECK(quality.ndcg.value_or(0) == doctest::Approx(expected));
  CHECK(quality.ndcg_kept == 1);
  CHECK(capture_error_text([&] {
          db.evaluate({.queries = queries, .relevance = {{}, {{"1", 1.0}}}});
        }).starts_with("invalid_argument: row 1"));
}

TEST_CASE("sweep selects the smallest setting that reaches the target recall") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 400});
  add_rows(db, make_embedding_vectors(700, 400, 1));
  const Sweep sweep = db.sweep({.target = 0.995, .sample_rows = 400});
  CHECK(sweep.sample_rows == 400);
  const Trial& min_size_trial = sweep.trials.at(sweep.cheapest.value_or(99));
  CHECK(min_size_trial.evaluation.overall.recall >= 0.995);
  std::size_t smaller_trial_count = 0;
  for (const Trial& trial : sweep.trials) {
    if (trial.footprint.disk_bytes + trial.footprint.memory_bytes >=
        min_size_trial.footprint.disk_bytes + min_size_trial.footprint.memory_bytes)
      continue;
    CHECK(trial.evaluation.overall.recall < 0.995);
    ++smaller_trial_count;
  }
  CHECK(smaller_trial_count > 0);
  const Sweep low_target_sweep = db.sweep({.target = 0.9, .sample_rows = 400});
  CHECK(low_target_sweep.trials.at(low_target_sweep.cheapest.value_or(99)).originals ==
        Originals::none);
  const std::string html = to_html(sweep);
  CHECK(html.find("<b>index_dim " + std::to_string(min_size_trial.index_dim)) != std::string::npos);
  CHECK(html.find("nan") == std::string::npos);
  CHECK(html.find("http") == std::string::npos);
}

TEST_CASE("plan estimates memory and disk usage within 5% of a real database") {
  constexpr std::size_t row_count = 6000;
  for (const PlanOptions& options :
       {PlanOptions{row_count, 384},
        {row_count, 768, 256, Rescore::int8, Originals::none},
        {row_count, 200, {}, Rescore::int2, Originals::fp16, 16, 300}}) {
    const TemporaryDirectory directory;
    Database db = Database::open(directory / "db", {.dim = options.dim,
                                                    .rescore = options.rescore,
                                                    .originals = options.originals,
                                                    .index_dim = options.index_dim,
                                                    .degree = options.degree});
    const Vectors base = make_embedding_vectors(row_count, options.dim, 1);
    Batch batch{make_id_range(0, row_count), base.values};
    if (options.text_bytes > 0)
      batch.documents.assign(row_count, std::string(options.text_bytes, 'x'));
    db.upsert(batch);
    db.compact();
    const Footprint footprint = plan(options);
    const auto make_approx = [](std::size_t bytes) {
      return doctest::Approx(static_cast<double>(bytes)).epsilon(0.05);
    };
    CHECK(static_cast<double>(footprint.disk_bytes) == make_approx(db.stats().disk_bytes));
    CHECK(static_cast<double>(footprint.memory_bytes) == make_approx(db.stats().memory_bytes));
  }
  const Footprint large_footprint =
      plan({.rows = 40'000'000, .dim = 768, .ram_bytes = 8'000'000'000});
  CHECK(large_footprint.fits == true);
  CHECK(plan({.rows = large_footprint.most_rows.value_or(0) + 10,
              .dim = 768,
              .ram_bytes = 8'000'000'000})
            .fits == false);
  CHECK(capture_error_text([] { plan({.rows = 1}); }).starts_with("invalid_argument: dim"));
}

}  // namespace
}  // namespace bitsieve::test
