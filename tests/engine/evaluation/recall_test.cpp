#include <doctest/doctest.h>

#include <array>

#include "engine/evaluation/calibrate.hpp"
#include "tests/support/difficult_datasets.hpp"
#include "tests/support/inspected_database.hpp"

namespace bitsieve::test {
namespace {

/// Checks that the mean recall is at least each target, minus the allowed tolerance of 0.01, minus
/// two standard errors of the measured mean.
void check_recall_targets(const Database& db, const Vectors& base, const Vectors& queries,
                          std::span<const std::size_t> k_values) {
  constexpr std::array targets{0.9, 0.98, 0.995};
  const Metric metric = db.stats().metric;
  std::map<std::pair<std::size_t, double>, std::vector<double>> recalls;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const auto ground_truth = compute_reference_scores(metric, base, queries[i]);
    for (const std::size_t k : k_values) {
      for (const double target : targets) {
        const Hits hits = db.search(queries[i], {.k = k, .recall = target});
        recalls[{k, target}].push_back(
            compute_recall(hits, k, metric, base, queries[i], ground_truth));
      }
    }
    if (i % 20 == 0) {
      CHECK(compute_recall(db.search(queries[i], {.exact = true}), 10, metric, base, queries[i],
                           ground_truth) == 1);
    }
  }
  for (const auto& [setting, values] : recalls) {
    const auto count = static_cast<double>(values.size());
    double mean = 0;
    double mean_square = 0;
    for (const double value : values) {
      mean += value / count;
      mean_square += value * value / count;
    }
    const auto k_and_target = setting;
    INFO("k ", k_and_target.first, ", target ", k_and_target.second);
    CHECK(mean + 2 * std::sqrt(std::max(0.0, mean_square - mean * mean) / count) >=
          k_and_target.second - 0.01);
  }
}

void check_dataset_recall(const DifficultDataset& dataset, std::size_t row_count,
                          std::size_t query_count) {
  INFO(dataset.name, " under ", to_string(dataset.metric));
  const TemporaryDirectory directory;
  const Vectors base = dataset.make(row_count, 1);
  Database db = open_deterministic(directory / "db", {.dim = base.dim, .metric = dataset.metric});
  add_rows(db, base);
  db.checkpoint();
  check_recall_targets(db, base, dataset.make(query_count, 2),
                       std::array<std::size_t, 3>{1, 10, 100});
  CHECK(db.verify().unreachable_rows == 0);
}

TEST_CASE("a calibration among deleted nodes holds after they are reclaimed") {
  const TemporaryDirectory directory;
  constexpr std::size_t row_count = 16'000;
  constexpr std::size_t kept_count = row_count / 3;
  const Vectors base = make_embedding_vectors(row_count, 128, 1);
  InspectedDatabase db(directory / "db", {.dim = base.dim});
  add_rows(db, base);
  db.checkpoint();

  // A writer would start to reclaim at once, so the rows are deleted from a copy of the snapshot.
  Snapshot snapshot = *db.get_snapshot();
  auto rows = std::make_shared<RowTable>(*snapshot.rows);
  const auto deleted_ids = make_id_range(kept_count, row_count - kept_count);
  for (const Id& id : deleted_ids) {
    const RowId row_id = rows->get_row_id(rows->find(id));
    snapshot.vector_index.live_nodes.erase(snapshot.vector_index.find_live_node(row_id));
    rows->remove(row_id);
  }
  snapshot.rows = rows;
  ThreadPool pool(1);
  const auto parameters =
      calibrate_search(snapshot, pool, {}).find_search_parameters(10, 0.9, *rows);
  const double ef = parameters ? parameters->ef : 0;
  REQUIRE(ef > 0);

  db.remove(deleted_ids);
  db.compact();
  const SearchOptions options{.ef = static_cast<std::size_t>(std::ceil(ef))};
  CHECK(compute_mean_recall(db, base, make_embedding_vectors(300, base.dim, 2), options,
                            [](std::size_t row) { return row < kept_count; }) >= 0.89);
}

TEST_CASE("search reaches the target recall on difficult datasets") {
  for (const DifficultDataset& dataset : list_difficult_datasets())
    check_dataset_recall(dataset, 10'000, 200);
}

TEST_CASE("search reaches the target recall on high-dimensional vectors") {
  for (const std::size_t dim : {1032, 1536, 3072, 4096})
    check_dataset_recall(make_plain_data(dim), 4200, 20);
  check_dataset_recall(make_plain_data(max_dim), 300, 10);
}

TEST_CASE("search reaches the target recall on each topic immediately after its upsert") {
  const TemporaryDirectory directory;
  const DifficultDataset dataset = make_sequential_clusters(10, Metric::cosine);
  const Vectors all_vectors = dataset.make(15'000, 1);
  const Vectors queries = dataset.make(500, 2);
  Database db = open_deterministic(directory / "db", {.dim = all_vectors.dim});
  Vectors base{all_vectors.dim};
  for (std::size_t topic = 0; topic < 10; ++topic) {
    INFO("topic ", topic);
    db.upsert({make_id_range(base.size(), 1500), all_vectors.get_rows(base.size(), 1500)});
    base.append(all_vectors.get_rows(base.size(), 1500));
    Vectors topic_queries{all_vectors.dim};
    topic_queries.append(queries.get_rows(50 * topic, 50));
    CHECK(compute_mean_recall(db, base, topic_queries, {}) >= 0.96);
    db.checkpoint();
    CHECK(compute_mean_recall(db, base, topic_queries, {}) >= 0.96);
  }
}

TEST_CASE("5,000 duplicates, or near-duplicates with one code, do not lower other rows' recall") {
  const Vectors distinct_vectors = make_embedding_vectors(6000, 48, 1);
  const Vectors original = make_embedding_vectors(1, 48, 3);
  for (const float noise : {0.0F, 1e-4F}) {
    for (const bool are_copies_first : {true, false}) {
      INFO("noise ", noise, ", first ", are_copies_first);
      Vectors copies = make_gaussian_vectors(5000, 48, 4);
      for (std::size_t i = 0; i < copies.values.size(); ++i) {
        copies.values[i] = original.values[i % 48] + noise * copies.values[i];
      }
      Vectors base = are_copies_first ? copies : distinct_vectors;
      base.append(are_copies_first ? distinct_vectors.values : copies.values);
      const TemporaryDirectory directory;
      Database db = open_deterministic(directory / "db", {.dim = 48});
      add_rows(db, base);
      db.checkpoint();
      check_recall_targets(db, base, make_embedding_vectors(200, 48, 2),
                           std::array<std::size_t, 1>{10});
      const Hits hits = db.search(original.values, {.k = 100});
      REQUIRE(hits.size() == 100);
      CHECK(hits[99].score > 0.999999);
      CHECK(db.verify().unreachable_rows == 0);
    }
  }
}

TEST_CASE("search_batch finds every stored row by its own vector, including an isolated outlier") {
  const TemporaryDirectory directory;
  Vectors base = make_embedding_vectors(12'000, 48, 1);
  for (float& value : base[7000]) value = 500;
  Database db = open_deterministic(directory / "db", {.dim = 48, .metric = Metric::l2});
  add_rows(db, base);
  db.checkpoint();
  std::size_t miss_count = 0;
  const auto results = db.search_batch(base.values);
  for (std::size_t row = 0; row < base.size(); ++row)
    miss_count += results[row][0].score == 0 ? 0 : 1;
  CHECK(results[0].stats().plan == Plan::walk);
  CHECK(miss_count == 0);
  CHECK(db.verify().unreachable_rows == 0);
  check_recall_targets(db, base, make_embedding_vectors(10, 48, 2),
                       std::array<std::size_t, 4>{3, 40, 1000, 20'000});
}

}  // namespace
}  // namespace bitsieve::test
