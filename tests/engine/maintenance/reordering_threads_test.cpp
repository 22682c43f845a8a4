#include <doctest/doctest.h>

#include <atomic>
#include <future>

#include "tests/support/inspected_database.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("searches match the reference model while writes and reorderings run concurrently") {
  constexpr std::size_t vector_dim = 16;
  constexpr std::size_t permanent_count = 1200;
  constexpr std::size_t batch_size = 300;
  constexpr std::size_t round_count = 8;
  // The queries are near the permanent rows, so the other rows are never among their neighbours.
  Vectors base = make_gaussian_vectors(permanent_count + round_count * batch_size, vector_dim, 1);
  for (std::size_t row = permanent_count; row < base.size(); ++row) base[row][0] += 12;
  const Vectors queries = make_gaussian_vectors(8, vector_dim, 2);
  std::vector<std::vector<double>> best_scores;
  for (std::size_t i = 0; i < queries.size(); ++i)
    best_scores.push_back(compute_reference_scores(Metric::l2, base, queries[i]));

  const TemporaryDirectory directory;
  InspectedDatabase db(
      directory / "db",
      {.dim = vector_dim, .metric = Metric::l2, .durability = Durability::process, .threads = 2},
      {});
  db.upsert({make_id_range(0, permanent_count), base.get_rows(0, permanent_count)});
  const Database reader = Database::open(directory / "db", {.readonly = true});
  // A row below `written_limit` is written. Its deletion has begun if it is below `deleting_limit`,
  // and is complete if it is below `deleted_limit`.
  std::atomic<std::size_t> written_limit = permanent_count;
  std::atomic<std::size_t> deleting_limit = permanent_count;
  std::atomic<std::size_t> deleted_limit = permanent_count;
  std::atomic<bool> is_finished = false;

  const auto check_newest_row = [&](const Database& handle, const SearchOptions& options) {
    const std::size_t row = written_limit - 1;
    const std::size_t first_live_row = deleted_limit;
    const Hits hits = handle.search(base[row], options);
    for (const Hit& hit : hits) {
      const auto hit_row = static_cast<std::size_t>(std::get<std::int64_t>(hit.id));
      CHECK((hit_row < permanent_count || hit_row >= first_live_row));
      CHECK(hit.score ==
            doctest::Approx(compute_reference_score(Metric::l2, base[row], base[hit_row])));
    }
    if (row >= deleting_limit && !options.ef) CHECK(hits[0].score == 0);
  };
  const auto search_until_finished = [&](const Database* handle) {
    double recall_sum = 0;
    double query_count = 0;
    do {
      for (const SearchOptions& options :
           {SearchOptions{.ef = 100}, {.scan = true}, {.exact = true}}) {
        const std::vector<Hits> hits = handle->search_batch(queries.values, options);
        for (std::size_t i = 0; i < queries.size(); ++i) {
          const double recall =
              compute_recall(hits[i], 10, Metric::l2, base, queries[i], best_scores[i]);
          if (options.exact) CHECK(recall == 1);
          recall_sum += recall;
          ++query_count;
        }
        check_newest_row(*handle, options);
      }
    } while (!is_finished);
    return recall_sum / query_count;
  };
  auto writer_recall = std::async(std::launch::async, search_until_finished, &db);
  auto reader_recall = std::async(std::launch::async, search_until_finished, &reader);
  {
    const std::experimental::scope_exit stop_searches([&] { is_finished = true; });
    for (std::size_t first = permanent_count; first < base.size(); first += batch_size) {
      const auto old_graph = db.get_snapshot()->vector_index.graph;
      db.upsert({make_id_range(first, 10), base.get_rows(first, 10)});
      auto compaction = std::async(std::launch::async, [&] { db.compact(); });
      for (std::size_t row = first + 10; row < first + batch_size; row += 10) {
        db.upsert({make_id_range(row, 10), base.get_rows(row, 10)});
        written_limit = row + 10;
      }
      deleting_limit = first;
      db.remove(make_id_range(deleted_limit, first - deleted_limit));
      deleted_limit = first;
      compaction.get();
      CHECK(db.get_snapshot()->vector_index.graph != old_graph);
    }
  }
  CHECK(writer_recall.get() >= 0.98);
  CHECK(reader_recall.get() >= 0.98);
  CHECK(db.stats().background_error == std::nullopt);
  CHECK(db.verify().rows == permanent_count + batch_size);
}

}  // namespace
}  // namespace bitsieve::test
