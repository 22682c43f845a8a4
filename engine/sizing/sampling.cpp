#include "engine/sizing/sampling.hpp"

#include <algorithm>

#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t pca_sample_rows = 8192;

}  // namespace

std::shared_ptr<const Projection> fit_projection(const Encoding& target, const RowTable& source,
                                                 std::span<const float> sample,
                                                 std::span<const float> weights) {
  if (target.dim > max_pca_dim) {
    throw_invalid_argument(
        "PCA supports at most {} dimensions, got {}; use the truncate reduction instead",
        max_pca_dim, target.dim);
  }
  ProgressPhase("fitting", 0).report_start();
  const auto stored_vectors =
      source.read_vectors(source.sample_rows(sample.empty() ? pca_sample_rows : 0, 0));
  if (sample.empty()) sample = stored_vectors;
  const std::size_t vector_count =
      sample.size() / target.dim - std::count(weights.begin(), weights.end(), 0.0F);
  if (vector_count < target.index_dim) {
    throw_invalid_argument("PCA to {0} dimensions needs at least {0} vectors, got {1}",
                           target.index_dim, vector_count);
  }
  return std::make_shared<Projection>(Projection::fit(target, sample, weights));
}

std::span<const float> select_evaluation_queries(std::span<const float> queries,
                                                 const Snapshot& source) {
  const auto& tuning = source.vector_index.calibration->tuning;
  return queries.empty() && tuning ? tuning->queries : queries;
}

}  // namespace bitsieve
