#include <doctest/doctest.h>

#include <cmath>

#include "tests/support/difficult_datasets.hpp"

namespace bitsieve::test {
namespace {

constexpr std::array metrics{Metric::cosine, Metric::dot, Metric::l2};

Vectors read_stored_vectors(const Database& db) {
  Vectors stored_vectors{db.dim()};
  for (const auto& record : db.get(make_id_range(0, db.size())))
    stored_vectors.append(record.value_or(Record{}).vector);
  return stored_vectors;
}

/// Returns recall at 10 by the exact scores of the returned ids, for databases that return
/// estimated scores.
double compute_recall_by_id(const Database& db, Metric metric, const Vectors& base,
                            const Vectors& queries) {
  double match_count = 0;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const double tenth_best_score = compute_reference_scores(metric, base, queries[i]).at(9);
    for (const Hit& hit : db.search(queries[i])) {
      const double score =
          compute_reference_score(metric, queries[i], base[std::get<std::int64_t>(hit.id)]);
      match_count +=
          (metric == Metric::l2 ? score <= tenth_best_score : score >= tenth_best_score) ? 1 : 0;
    }
  }
  return match_count / 10 / static_cast<double>(queries.size());
}

TEST_CASE("search with originals keeps its recall with int4 and int2 rescore vectors") {
  std::size_t dataset_index = 0;
  for (const DifficultDataset& data : list_difficult_datasets()) {
    const Vectors base = data.make(1500, 1);
    const Vectors queries = data.make(30, 2);
    const Rescore rescore = dataset_index++ % 2 == 0 ? Rescore::int2 : Rescore::int4;
    INFO(data.name, " in ", to_string(rescore));
    const TemporaryDirectory directory;
    Database db = open_deterministic(directory / "db",
                                     {.dim = base.dim, .metric = data.metric, .rescore = rescore});
    add_rows(db, base);
    CHECK(compute_mean_recall(db, base, queries, {.exact = true}) == 1);
    CHECK(compute_mean_recall(db, base, queries, {}) >= 0.97);
  }
}

TEST_CASE("search with originals keeps its recall when the indexed dimensions are few or noisy") {
  for (const DifficultDataset& data :
       {make_plain_data(96), make_plain_data(96, Metric::dot), make_plain_data(96, Metric::l2),
        make_transformed_data("noise first", Metric::cosine, 96,
                              [](std::span<float> row, double, auto& random) {
                                for (float& value : row.first(24))
                                  value = static_cast<float>(random() % 3) - 1;
                              })}) {
    INFO(data.name, " under ", to_string(data.metric));
    const Vectors base = data.make(5000, 1);
    const Vectors queries = data.make(60, 2);
    const TemporaryDirectory directory;
    Database db =
        open_deterministic(directory / "db", {.dim = 96, .metric = data.metric, .index_dim = 24});
    add_rows(db, base);
    CHECK(compute_mean_recall(db, base, queries, {}) == 1);  // Recall is not calibrated yet.
    db.checkpoint();
    CHECK(compute_mean_recall(db, base, queries, {}) >= 0.97);
    CHECK(compute_mean_recall(db, base, queries, {.scan = true}) >= 0.97);
    CHECK(compute_mean_recall(db, base, queries, {.exact = true}) == 1);
    if (data.name == "noise first" || data.metric == Metric::dot) continue;
    db.upsert({{5000}, base[17]});
    const double duplicate_threshold = data.metric == Metric::l2 ? 0.001 : 0.9999;
    CHECK(db.search_range(base[17], duplicate_threshold).size() == 2);
    CHECK(db.duplicates(duplicate_threshold) == std::vector<std::vector<Id>>{{17, 5000}});
  }
}

TEST_CASE("fp16 originals keep 11 bits at any magnitude, and determine exact scores") {
  for (const Metric metric : metrics) {
    const TemporaryDirectory directory;
    Vectors base = make_embedding_vectors(300, 37, 1);
    for (float& value : base[1]) value *= 1e30F;
    for (float& value : base[2]) value *= 1e-30F;
    base[3][5] = std::numeric_limits<float>::max();
    std::fill(base[4].begin(), base[4].end(), 0.5F + 1.0F / 2048);
    Database db = Database::open(directory / "db",
                                 {.dim = 37, .metric = metric, .originals = Originals::fp16});
    add_rows(db, base);
    const Vectors stored_vectors = read_stored_vectors(db);
    for (std::size_t row = 0; row < base.size(); ++row) {
      const double length = std::sqrt(compute_reference_score(Metric::dot, base[row], base[row]));
      REQUIRE(compute_reference_score(Metric::l2, base[row], stored_vectors[row]) <= length / 2048);
    }
    CHECK(stored_vectors[4][0] == base[4][0]);
    CHECK(compute_mean_recall(db, stored_vectors, make_embedding_vectors(20, 37, 2),
                              {.exact = true}) == 1);
  }
}

TEST_CASE("get and search without originals stay within the quantization error") {
  struct Expected {
    Rescore rescore;
    double error;
    double recall;
  };
  for (const Metric metric : metrics) {
    for (const Expected expected : {Expected{Rescore::int8, 0.012, 0.98},
                                    {Rescore::int4, 0.15, 0.9},
                                    {Rescore::int2, 0.46, 0.75}}) {
      INFO(to_string(metric), " in ", to_string(expected.rescore));
      const TemporaryDirectory directory;
      const Vectors base = make_embedding_vectors(1000, 300, 1);
      const Vectors queries = make_embedding_vectors(30, 300, 2);
      Database db = Database::open(directory / "db", {.dim = 300,
                                                      .metric = metric,
                                                      .rescore = expected.rescore,
                                                      .originals = Originals::none});
      add_rows(db, base);
      db.close();
      db = Database::open(directory / "db");
      CHECK(db.stats().tier_bytes.originals == 0);
      CHECK(compute_recall_by_id(db, metric, base, queries) >= expected.recall);

      const Vectors stored_vectors = read_stored_vectors(db);
      for (std::size_t row = 0; row < 50; ++row) {
        const double length = std::sqrt(compute_reference_score(Metric::dot, base[row], base[row]));
        const double error =
            metric == Metric::cosine
                ? std::sqrt(2 - 2 * compute_reference_score(metric, base[row], stored_vectors[row]))
                : compute_reference_score(Metric::l2, base[row], stored_vectors[row]) / length;
        REQUIRE(error <= expected.error);
        if (metric == Metric::dot) continue;
        const Hit self_hit = db.search(base[row], {.k = 1})[0];
        REQUIRE(self_hit.id == Id(static_cast<std::int64_t>(row)));
        REQUIRE(
            (metric == Metric::l2 ? self_hit.score / length <= 0.02 : self_hit.score >= 0.9995));
      }
      const auto batch_hits = db.search_batch(queries.values, {.exact = true});
      for (std::size_t i = 0; i < queries.size(); ++i) {
        const Hits single_hits = db.search(queries[i], {.exact = true});
        REQUIRE(single_hits[9].score == batch_hits[i][9].score);
        const double ground_truth = compute_reference_score(
            metric, queries[i], base[std::get<std::int64_t>(single_hits[0].id)]);
        REQUIRE(single_hits[0].score == doctest::Approx(ground_truth).epsilon(expected.error / 3));
      }
    }
  }
}

TEST_CASE("search with truncation and no originals scores only the first index_dim dimensions") {
  const TemporaryDirectory directory;
  const Vectors base = make_embedding_vectors(500, 64, 1);
  const Vectors query = make_embedding_vectors(1, 64, 2);
  Database db =
      Database::open(directory / "db", {.dim = 64, .originals = Originals::none, .index_dim = 16});
  add_rows(db, base);
  for (const Hit& hit : db.search(query[0])) {
    const auto row = base[std::get<std::int64_t>(hit.id)];
    CHECK(std::abs(hit.score - compute_reference_score(Metric::cosine, query[0].first(16),
                                                       row.first(16))) < 0.003);
  }
  CHECK(read_stored_vectors(db)[3][16] == 0);
}

TEST_CASE("Database::open persists settings, and reports both values of a conflicting one") {
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  Database::open(path, {.dim = 8,
                        .rescore = Rescore::int4,
                        .originals = Originals::fp16,
                        .index_dim = 4,
                        .degree = 20});
  const Stats stats = Database::open(path).stats();
  CHECK(stats.rescore == Rescore::int4);
  CHECK(stats.reduce == Reduce::truncate);
  CHECK(stats.degree == 20U);
  const auto get_open_error = [&](const OpenOptions& options) {
    return capture_error_text([&] { Database::open(path, options); });
  };
  CHECK(get_open_error({.rescore = Rescore::int8})
            .ends_with("has rescore int4, but was opened with rescore int8"));
  CHECK(get_open_error({.originals = Originals::none})
            .ends_with("has originals fp16, but was opened with originals none"));
  CHECK(get_open_error({.index_dim = 8})
            .ends_with("has index_dim 4, but was opened with index_dim 8"));
  CHECK(get_open_error({.degree = 32}).ends_with("has degree 20, but was opened with degree 32"));
  CHECK(get_open_error({.dim = 8, .index_dim = 9}) ==
        "invalid_argument: index_dim must be from 1 to dim, which is 8, got 9");
  CHECK(get_open_error({.degree = 65}) == "invalid_argument: degree must be from 16 to 64, got 65");
}

}  // namespace
}  // namespace bitsieve::test
