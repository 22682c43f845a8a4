#include <doctest/doctest.h>

#include <set>
#include <utility>

#include "tests/support/difficult_datasets.hpp"

namespace bitsieve::test {
namespace {

std::size_t get_hit_row(const Hit& hit) { return std::get<std::int64_t>(hit.id); }

/// A database that is large enough for the planner to choose graph search. Row i has the metadata
/// `n` = i, `shuffled` = a permutation of i, and `source` = i / 5. Rows of one source are close to
/// each other, and the first 2,000 rows form a cluster.
struct QueryFixture {
  static constexpr std::size_t row_count = 20'000;
  static std::size_t permute_row(std::size_t row) { return row * 7919 % row_count; }

  explicit QueryFixture(Metric metric)
      : db(open_deterministic(directory / "db", {.dim = 32, .metric = metric})) {
    const Vectors sources = make_embedding_vectors(row_count / 5, 32, 7);
    Batch batch{make_id_range(0, row_count), base.values};
    for (std::size_t row = 0; row < row_count; ++row) {
      for (std::size_t i = 0; i < 32; ++i)
        base[row][i] = sources[row / 5][i] + 0.25F * base[row][i] + (row < 2000 ? 8.0F : 0.0F);
      batch.metadata.emplace_back(R"({"n":)" + std::to_string(row) + R"(,"shuffled":)" +
                                  std::to_string(permute_row(row)) + R"(,"source":)" +
                                  std::to_string(row / 5) + "}");
    }
    db.upsert(batch);
    db.checkpoint();
  }

  TemporaryDirectory directory;
  Vectors base = make_embedding_vectors(row_count, 32, 1);
  Vectors queries = make_embedding_vectors(200, 32, 2);
  Database db;
};

const QueryFixture& get_query_fixture(Metric metric = Metric::cosine) {
  static std::map<Metric, QueryFixture> fixtures;
  return fixtures.try_emplace(metric, metric).first->second;
}

TEST_CASE("search returns min(k, match count) hits at the target recall for any selectivity") {
  const auto& fixture = get_query_fixture();
  for (const std::size_t match_count : {0, 1, 2, 9, 200, 2000, 10'000, 19'800}) {
    INFO(match_count, " rows pass");
    const SearchOptions options{.where =
                                    R"({"shuffled":{"$lt":)" + std::to_string(match_count) + "}}"};
    const auto is_match = [&](std::size_t row) {
      return QueryFixture::permute_row(row) < match_count;
    };
    CHECK(compute_mean_recall(fixture.db, fixture.base, fixture.queries, options, is_match) >=
          0.97);
  }
  CHECK(fixture.db.search(fixture.queries[0], {.where = R"({"n":{"$gt":200}})"}).stats().plan ==
        Plan::walk);
  CHECK(fixture.db.search(fixture.queries[0], {.where = R"({"n":{"$lt":200}})"}).stats().plan ==
        Plan::scan);
}

TEST_CASE("search reaches the target recall if the filter excludes the query's cluster") {
  const auto& fixture = get_query_fixture();
  Vectors queries = fixture.queries;
  for (float& value : queries.values) value += 8;
  for (const std::size_t first_row : {2000, 10'000, 19'000}) {
    const SearchOptions options{.where = R"({"n":{"$gte":)" + std::to_string(first_row) + "}}"};
    CHECK(compute_mean_recall(fixture.db, fixture.base, queries, options,
                              [&](std::size_t row) { return row >= first_row; }) >= 0.97);
  }
}

TEST_CASE("exact search, single and batched, equals brute force") {
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    const auto& fixture = get_query_fixture(metric);
    const SearchOptions options{.k = 20, .where = R"({"n":{"$gte":100}})", .exact = true};
    const auto results = fixture.db.search_batch(fixture.queries.get_rows(0, 23), options);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto ground_truth = compute_reference_scores(
          metric, fixture.base, fixture.queries[i], [](std::size_t row) { return row >= 100; });
      CHECK(compute_recall(results[i], 20, metric, fixture.base, fixture.queries[i],
                           ground_truth) == 1);
      CHECK(compute_recall(fixture.db.search(fixture.queries[i], options), 20, metric, fixture.base,
                           fixture.queries[i], ground_truth) == 1);
    }
  }
}

TEST_CASE("search_range reaches the target recall at any radius, and returns no row beyond it") {
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    const auto& fixture = get_query_fixture(metric);
    for (const std::size_t in_range_count : {3, 40, 2000}) {
      double recall = 0;
      for (std::size_t i = 0; i < fixture.queries.size(); ++i) {
        const auto ground_truth =
            compute_reference_scores(metric, fixture.base, fixture.queries[i]);
        const double threshold =
            (ground_truth[in_range_count - 1] + ground_truth[in_range_count]) / 2;
        const Hits hits = fixture.db.search_range(fixture.queries[i], threshold);
        REQUIRE(compute_recall(hits, hits.size(), metric, fixture.base, fixture.queries[i],
                               std::vector(hits.size(), threshold)) == 1);
        recall += static_cast<double>(hits.size()) /
                  static_cast<double>(in_range_count * fixture.queries.size());
        if (i > 0) continue;
        CHECK(fixture.db.search_range(fixture.queries[i], threshold, {.exact = true}).size() ==
              in_range_count);
        CHECK(fixture.db.search_range(fixture.queries[i], threshold, {.limit = 2}).size() == 2);
        CHECK(fixture.db.search_range(fixture.queries[i], threshold, {.where = R"({"n":-1})"})
                  .empty());
      }
      CHECK(recall >= 0.97);
    }
  }
}

TEST_CASE("similar returns a row's neighbours and excludes the row itself") {
  const auto& fixture = get_query_fixture();
  double recall = 0;
  for (std::int64_t id = 0; id < 20'000; id += 200) {
    const auto ground_truth =
        compute_reference_scores(Metric::cosine, fixture.base, fixture.base[id],
                                 [&](std::size_t row) { return std::cmp_not_equal(row, id); });
    const Hits hits = fixture.db.similar(id);
    CHECK(hits[0].id != Id(id));
    recall +=
        compute_recall(hits, 10, Metric::cosine, fixture.base, fixture.base[id], ground_truth) /
        100;
  }
  CHECK(recall >= 0.97);
  CHECK(fixture.db.similar(7, {.where = R"({"source":1})"}).size() == 4);
  CHECK(fixture.db.similar(7, {.where = R"({"source":2})", .exact = true}).size() == 5);
  CHECK(capture_error_text([&] { fixture.db.similar(-5); }) == "not_found: no row has the id -5");
}

TEST_CASE("group_by returns the best row of each of the best groups") {
  const auto& fixture = get_query_fixture();
  for (std::size_t i = 0; i < 10; ++i) {
    std::vector<double> best(QueryFixture::row_count / 5, -1);
    for (std::size_t row = 0; row < QueryFixture::row_count; ++row) {
      best[row / 5] =
          std::max(best[row / 5],
                   compute_reference_score(Metric::cosine, fixture.queries[i], fixture.base[row]));
    }
    std::sort(best.rbegin(), best.rend());
    const Hits hits = fixture.db.search(fixture.queries[i], {.exact = true, .group_by = "source"});
    REQUIRE(hits.size() == 10);
    for (std::size_t rank = 0; rank < 10; ++rank)
      CHECK(hits[rank].score == doctest::Approx(best[rank]));
  }
  CHECK(
      fixture.db.search(fixture.queries[0], {.where = R"({"n":{"$lt":15}})", .group_by = "source"})
          .size() == 3);
  CHECK(fixture.db.search(fixture.queries[0], {.group_by = "absent"}).size() == 10);
}

TEST_CASE("diversity selects hits by maximal marginal relevance") {
  const auto& fixture = get_query_fixture();
  const auto query = fixture.queries[0];
  const Hits nearest = fixture.db.search(query, {.k = 40, .exact = true});
  std::vector<Hit> remaining_hits(nearest.begin() + 1, nearest.end());
  std::vector<Id> expected{nearest[0].id};
  const auto compute_marginal_relevance = [&](const Hit& hit) {
    double max_similarity = -1;
    for (const Id& id : expected) {
      max_similarity = std::max(
          max_similarity, compute_reference_score(Metric::cosine, fixture.base[get_hit_row(hit)],
                                                  fixture.base[get_hit_row({id})]));
    }
    return 0.4 * hit.score - 0.6 * max_similarity;
  };
  while (expected.size() < 10) {
    const auto best = std::max_element(
        remaining_hits.begin(), remaining_hits.end(), [&](const Hit& a, const Hit& b) {
          return compute_marginal_relevance(a) < compute_marginal_relevance(b);
        });
    expected.push_back(best->id);
    remaining_hits.erase(best);
  }
  std::vector<Id> actual;
  for (const Hit& hit : fixture.db.search(query, {.exact = true, .diversity = 0.6}))
    actual.push_back(hit.id);
  CHECK(actual == expected);
}

TEST_CASE("duplicates groups at least 99% of the true pairs, and no row without a duplicate") {
  const auto& fixture = get_query_fixture();
  constexpr double threshold = 0.95;
  std::map<std::size_t, std::size_t> group_by_row;
  const auto groups = fixture.db.duplicates(threshold, R"({"n":{"$gte":1000}})");
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const Id& id : groups[group]) group_by_row[get_hit_row({id})] = group + 1;
  }
  CHECK(group_by_row.begin()->first >= 1000);
  double pair_count = 0;
  double grouped_pair_count = 0;
  for (std::size_t row = 1000; row < QueryFixture::row_count; row += 47) {
    bool has_pair = false;
    for (std::size_t other_row = 1000; other_row < QueryFixture::row_count; ++other_row) {
      if (other_row == row || compute_reference_score(Metric::cosine, fixture.base[row],
                                                      fixture.base[other_row]) < threshold)
        continue;
      has_pair = true;
      pair_count += 1;
      grouped_pair_count +=
          group_by_row[row] != 0 && group_by_row[row] == group_by_row[other_row] ? 1 : 0;
    }
    CHECK((has_pair || group_by_row[row] == 0));
  }
  CHECK(pair_count > 300);
  CHECK(grouped_pair_count / pair_count >= 0.99);
}

TEST_CASE(
    "tune calibrates for out-of-distribution queries, and persists across reopen and upsert") {
  const TemporaryDirectory directory;
  Vectors base = make_embedding_vectors(24'000, 32, 1);
  const auto upsert_range = [&](std::size_t first_row, std::size_t count) {
    open_deterministic(directory / "db", {.dim = 32})
        .upsert({make_id_range(first_row, count), base.get_rows(first_row, count)});
  };
  upsert_range(0, 16'000);
  CHECK(open_deterministic(directory / "db")
            .tune(make_gaussian_vectors(400, 32, 2).values, 5)
            .tuned_queries == 400);
  upsert_range(16'000, 8000);
  Database db = open_deterministic(directory / "db");
  CHECK(db.stats().calibration.tuned_queries == 400);
  CHECK(db.stats().calibration.rows == 24'000);
  CHECK(compute_mean_recall(db, base, make_gaussian_vectors(300, 32, 3), {.k = 5, .recall = 0.9}) >=
        0.89);
  CHECK(db.tune({}).tuned_queries == 0);
  CHECK(capture_error_text([&] { db.tune(base[0]); }) ==
        "invalid_argument: tuning needs at least 20 queries, got 1");
}

TEST_CASE("stats accounts for each search stage and each query") {
  const auto& fixture = get_query_fixture();
  const Database db = open_deterministic(fixture.directory / "db", {.readonly = true});
  std::vector<double> times_us;
  double promoted_count = 0;
  for (std::size_t i = 0; i < 51; ++i) {
    const SearchStats stats =
        db.search(fixture.queries[i], {.where = R"({"n":{"$gte":20}})"}).stats();
    CHECK(stats.filter.rows == 19'980);
    CHECK((stats.codes.rows > stats.rescore.rows && stats.rescore.rows >= stats.originals.rows &&
           stats.originals.rows >= 10));
    times_us.push_back(stats.filter.time_us + stats.codes.time_us + stats.rescore.time_us +
                       stats.originals.time_us);
    promoted_count += static_cast<double>(stats.promoted);
  }
  std::sort(times_us.begin(), times_us.end());
  const Stats stats = db.stats();
  CHECK(stats.queries.count == 51);
  CHECK(stats.queries.p50_us == doctest::Approx(times_us[25]).epsilon(0.05));
  CHECK(stats.queries.p99_us == doctest::Approx(times_us[50]).epsilon(0.05));
  CHECK(stats.queries.minor_faults > 0);
  CHECK(promoted_count > 0);
  CHECK(stats.queries.promoted_share == doctest::Approx(promoted_count / 510));
  CHECK(stats.tier_bytes.originals == fixture.base.values.size() * sizeof(float));
  std::size_t file_bytes = 0;
  for (const auto& [name, bytes] : read_directory(fixture.directory / "db"))
    file_bytes += bytes.size();
  CHECK(stats.disk_bytes == file_bytes);
}

}  // namespace
}  // namespace bitsieve::test
