#include <doctest/doctest.h>

#include <algorithm>
#include <format>
#include <set>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

/// Rows in 8 clusters, with one metadata field for each distribution of group sizes.
struct GroupingFixture {
  static constexpr std::size_t row_count = 12'000;
  static constexpr std::size_t dim = 32;
  static constexpr std::size_t cluster_count = 8;

  /// The JSON value of `field` in `row`, or "" if the row lacks it.
  static std::string get_value(std::string_view field, std::size_t row) {
    if (field == "few") return std::to_string(row % 5);
    if (field == "cluster") return std::format("\"c{}\"", row % cluster_count);
    if (field == "skewed") return std::to_string(row % 397 == 0 ? row + 3 : row % 3);
    if (field == "small") return std::to_string(row / 40 * cluster_count + row % cluster_count);
    if (row % 4001 == 0) return "";
    if (row % 500 == 1) return row % 1000 == 1 ? "[1,2]" : R"({"a":1})";
    return std::array{"1", "true", "null", "\"1\""}[row % 4];
  }
  static constexpr std::array fields{"few", "cluster", "skewed", "small", "mixed"};

  GroupingFixture() : db(open_deterministic(directory / "db", {.dim = dim})) {
    const Vectors centers = make_embedding_vectors(cluster_count, dim, 3);
    for (Vectors* vectors : {&base, &queries}) {
      for (std::size_t row = 0; row < vectors->size(); ++row) {
        for (std::size_t i = 0; i < dim; ++i)
          (*vectors)[row][i] += 2 * centers[row % cluster_count][i];
      }
    }
    // The last rows stay in the write buffer, which has an index of its own.
    for (const auto& [first, count] : {std::pair{0UZ, row_count - 500}, {row_count - 500, 500}}) {
      db.checkpoint();
      Batch batch{make_id_range(first, count), base.get_rows(first, count)};
      for (std::size_t row = first; row < first + count; ++row) {
        std::string metadata = std::format(R"({{"row":{})", row);
        for (const char* field : fields) {
          if (const std::string value = get_value(field, row); !value.empty())
            metadata += std::format(R"(,"{}":{})", field, value);
        }
        batch.metadata.emplace_back(metadata + "}");
      }
      db.upsert(batch);
    }
  }

  /// Returns, by brute force, the best row of each of the best `k` groups among the rows from
  /// `first_row`.
  std::vector<Id> find_expected_ids(std::span<const float> query, std::string_view field,
                                    std::size_t k, std::size_t first_row) const {
    std::vector<std::pair<double, std::size_t>> ranking;
    for (std::size_t row = first_row; row < row_count; ++row)
      ranking.emplace_back(-compute_reference_score(Metric::cosine, query, base[row]), row);
    std::ranges::sort(ranking);
    std::set<std::string> seen_values;
    std::vector<Id> ids;
    for (const auto& [score, row] : ranking) {
      if (ids.size() == k) break;
      const std::string value = get_value(field, row);
      if (value.empty() || seen_values.insert(value).second)
        ids.emplace_back(static_cast<std::int64_t>(row));
    }
    return ids;
  }

  TemporaryDirectory directory;
  Vectors base = make_embedding_vectors(row_count, dim, 1);
  Vectors queries = make_embedding_vectors(40, dim, 2);
  Database db;
};

const GroupingFixture& get_grouping_fixture() {
  static const GroupingFixture fixture;
  return fixture;
}

std::vector<Id> get_ids(const Hits& hits) {
  std::vector<Id> ids;
  for (const Hit& hit : hits) ids.push_back(hit.id);
  return ids;
}

TEST_CASE("group_by agrees with brute force for any distribution of group sizes") {
  const auto& fixture = get_grouping_fixture();
  for (const std::string field : GroupingFixture::fields) {
    std::size_t found_count = 0;
    std::size_t expected_count = 0;
    for (std::size_t i = 0; i < fixture.queries.size(); ++i) {
      INFO(field, ", query ", i);
      const std::size_t first_row = i % 4 == 3 ? 5000 : 0;
      SearchOptions options{.group_by = field};
      if (first_row != 0) options.where = R"({"row":{"$gte":5000}})";
      const auto expected =
          fixture.find_expected_ids(fixture.queries[i], field, options.k, first_row);
      const Hits hits = fixture.db.search(fixture.queries[i], options);
      REQUIRE(hits.size() == expected.size());
      CHECK(std::ranges::is_sorted(hits, std::greater{}, &Hit::score));
      for (const Hit& hit : hits) found_count += std::ranges::count(expected, hit.id);
      expected_count += expected.size();
      options.exact = true;
      CHECK(get_ids(fixture.db.search(fixture.queries[i], options)) == expected);
    }
    INFO(field);
    CHECK(static_cast<double>(found_count) >= 0.98 * static_cast<double>(expected_count));
  }
}

TEST_CASE("group_by ranks a small fraction of the rows of large groups") {
  const auto& fixture = get_grouping_fixture();
  for (const std::string field : {"few", "cluster", "skewed"}) {
    for (std::size_t i = 0; i < 8; ++i) {
      INFO(field, ", query ", i);
      const Hits hits = fixture.db.search(fixture.queries[i], {.group_by = field});
      CHECK(hits.stats().originals.rows < GroupingFixture::row_count / 20);
      CHECK(hits.stats().filter.rows == GroupingFixture::row_count);
    }
  }
}

TEST_CASE("similar with group_by omits the row itself in every round") {
  const Hits hits = get_grouping_fixture().db.similar(397, {.k = 100, .group_by = "skewed"});
  CHECK(hits.size() == 3 + 30);  // 31 rows are groups of their own.
  CHECK(!std::ranges::contains(get_ids(hits), Id(397)));
}

TEST_CASE("get_group_key is equal for equal values, also between databases") {
  const TemporaryDirectory directory;
  const std::vector<float> vector{1, 2};
  std::size_t database_count = 0;
  const auto get_key = [&](const char* metadata, std::optional<std::string> group_by = "g") {
    Database db = open_deterministic(directory / std::to_string(database_count++), {.dim = 2});
    db.upsert({.ids = {0}, .vectors = vector, .metadata = {metadata}});
    const Hits hits = db.search(vector, {.group_by = std::move(group_by)});
    db.close();
    CHECK(capture_error_text([&] { hits.get_group_key(1); }).starts_with("invalid_argument"));
    return hits.get_group_key(0);
  };
  CHECK(get_key(R"({"g":3})") == get_key(R"({"other":1,"g":3.0})"));
  std::set<std::string> keys;
  for (const char* metadata : {R"({"g":1})", R"({"g":true})", R"({"g":"1"})", R"({"g":null})",
                               R"({"g":[1]})", R"({"g":[2]})"}) {
    CHECK(keys.insert(get_key(metadata).value()).second);
  }
  CHECK(!get_key(R"({"other":1})"));
  CHECK(!get_key(R"({"g":1})", std::nullopt));
}

}  // namespace
}  // namespace bitsieve::test
