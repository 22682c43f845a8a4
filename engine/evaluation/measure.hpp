#pragma once

#include "bitsieve/evaluation.hpp"
#include "engine/evaluation/ground_truth.hpp"

namespace bitsieve {

/// Searches `candidate`, and evaluates its hits against `ground_truth`, which was computed on
/// `reference`. The two may be the same snapshot. A hit is correct if its score in `reference` is
/// at least as good as the kth true score, so ties do not reduce recall.
Evaluation measure_search(const Snapshot& candidate, const Snapshot& reference,
                          const QuerySample& query_sample, const GroundTruth& ground_truth,
                          const EvaluateOptions& options);

/// Returns the mean fraction of the `k` nearest neighbours that are the same in both snapshots,
/// over a sample of the rows of `candidate`.
double measure_neighbour_overlap(const Snapshot& candidate, const Snapshot& reference,
                                 std::size_t k, std::size_t thread_count);

}  // namespace bitsieve
