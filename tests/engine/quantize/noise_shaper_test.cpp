#include "engine/quantize/noise_shaper.hpp"

#include <doctest/doctest.h>

#include <cmath>

#include "engine/quantize/estimator.hpp"
#include "tests/support/inspected_database.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t shaped_dim = 256;
constexpr std::size_t dominant_dim_count = 32;

/// Returns vectors with 94% of their variance in `dominant_dim_count` dimensions from `first_dim`.
Vectors make_anisotropic_vectors(std::size_t row_count, std::size_t first_dim, std::uint64_t seed) {
  Vectors vectors = make_gaussian_vectors(row_count, shaped_dim, seed);
  for (std::size_t row = 0; row < row_count; ++row) {
    for (float& value : vectors[row].subspan(first_dim, dominant_dim_count)) value *= 10;
  }
  return vectors;
}

struct CodeErrors {
  double mean = 0;
  double rms = 0;
  /// The regression coefficient of the estimated distances on the true ones.
  double slope = 0;
};

/// Measures the errors of the graph's codes for the last 300 rows of `base` or, unless
/// `uses_graph_codes`, of unshaped codes with the same centroids.
CodeErrors measure_code_errors(const InspectedDatabase& db, const Vectors& base,
                               const Vectors& queries, bool uses_graph_codes) {
  constexpr std::size_t row_count = 300;
  const auto snapshot = db.get_snapshot();
  const VectorIndex& index = snapshot->vector_index;
  const Codebook& codebook = *index.codebook;
  const std::size_t first_row = base.size() - row_count;
  const std::size_t code_bytes = index.graph->get_code_layout().bytes;
  std::vector<std::byte> unshaped_codes(row_count * code_bytes);
  std::vector<std::byte> levels(codebook.get_encoding().get_rescore_bytes());
  AlignedVector<float> point(codebook.get_padded_dim());
  Encoder encoder(codebook);
  std::vector<const std::byte*> codes;
  for (const Id& id : make_id_range(first_row, row_count)) {
    const float norm = codebook.project(base[first_row + codes.size()], point.data());
    std::byte* const unshaped_code = &unshaped_codes[codes.size() * code_bytes];
    encoder.encode(point.data(), norm, db.get_row_centroid(id), unshaped_code, levels.data());
    const NodeId node_id =
        index.find_live_node(snapshot->rows->read_row(snapshot->rows->find(id)).get_row_id());
    REQUIRE(node_id != invalid_node_id);
    codes.push_back(uses_graph_codes ? index.graph->get_code(node_id) : unshaped_code);
  }

  Estimator estimator;
  std::vector<float> estimates(row_count);
  const auto pair_count = static_cast<double>(row_count * queries.size());
  double mean_error = 0;
  double mean_squared_error = 0;
  double mean_distance = 0;
  double mean_squared_distance = 0;
  double mean_product = 0;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    estimator.set_query(codebook, queries[i]);
    estimator.estimate_distances(codes.data(), row_count, row_count, estimates.data());
    for (std::size_t j = 0; j < row_count; ++j) {
      const double distance = estimator.to_distance(
          compute_reference_score(codebook.get_metric(), queries[i], base[first_row + j]));
      const double error = estimates[j] - distance;
      mean_error += error / pair_count;
      mean_squared_error += error * error / pair_count;
      mean_distance += distance / pair_count;
      mean_squared_distance += distance * distance / pair_count;
      mean_product += error * distance / pair_count;
    }
  }
  return {mean_error, std::sqrt(mean_squared_error),
          1 + (mean_product - mean_error * mean_distance) /
                  (mean_squared_distance - mean_distance * mean_distance)};
}

void check_shaping_gain(const InspectedDatabase& db, const Vectors& base, const Vectors& queries) {
  const CodeErrors shaped = measure_code_errors(db, base, queries, true);
  const CodeErrors unshaped = measure_code_errors(db, base, queries, false);
  CHECK(shaped.rms < 0.7 * unshaped.rms);
  CHECK(std::abs(shaped.mean) < 0.1 * shaped.rms);
  CHECK(std::abs(shaped.slope - 1) < 0.03);
}

TEST_CASE("noise shaping lowers the error for queries like the rows, and adds no bias") {
  const Vectors base = make_anisotropic_vectors(2500, 0, 1);
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    INFO(to_string(metric));
    const TemporaryDirectory directory;
    InspectedDatabase db(directory / "db", {.dim = shaped_dim, .metric = metric});
    add_rows(db, base);
    check_shaping_gain(db, base, make_anisotropic_vectors(40, 0, 2));
  }
}

TEST_CASE("noise shaping follows a change of the dominant directions") {
  Vectors base = make_anisotropic_vectors(2000, 0, 1);
  base.append(make_anisotropic_vectors(10'000, 100, 2).values);
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = shaped_dim});
  add_rows(db, base);
  check_shaping_gain(db, base, make_anisotropic_vectors(40, 100, 3));
}

TEST_CASE("a scan of shaped codes reaches its recall for queries unlike the rows") {
  const Vectors base = make_anisotropic_vectors(4500, 0, 1);
  const Vectors random_queries = make_gaussian_vectors(40, shaped_dim, 2);
  Vectors low_variance_queries = make_gaussian_vectors(40, shaped_dim, 3);
  for (std::size_t i = 0; i < low_variance_queries.size(); ++i)
    std::ranges::fill(low_variance_queries[i].first(dominant_dim_count), 0.0F);
  for (const Metric metric : {Metric::cosine, Metric::dot}) {
    const TemporaryDirectory directory;
    InspectedDatabase db(directory / "db", {.dim = shaped_dim, .metric = metric});
    add_rows(db, base);
    db.compact();
    for (const Vectors* queries : {&random_queries, &std::as_const(low_variance_queries)}) {
      INFO(to_string(metric), ", random queries: ", queries == &random_queries);
      const SearchOptions options{.recall = 0.98, .scan = true};
      const std::vector<Hits> batch_hits = db.search_batch(queries->values, options);
      double single_recall = 0;
      double batch_recall = 0;
      for (std::size_t i = 0; i < queries->size(); ++i) {
        const auto query = (*queries)[i];
        const auto scores = compute_reference_scores(metric, base, query);
        single_recall += compute_recall(db.search(query, options), 10, metric, base, query, scores);
        batch_recall += compute_recall(batch_hits[i], 10, metric, base, query, scores);
      }
      CHECK(single_recall / static_cast<double>(queries->size()) >= options.recall);
      CHECK(batch_recall / static_cast<double>(queries->size()) >= options.recall);
    }
  }
}

}  // namespace
}  // namespace bitsieve::test
