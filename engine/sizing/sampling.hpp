#pragma once

#include "engine/snapshot/snapshot.hpp"

/// Inputs that a parameter sweep and a rebuild derive from the stored rows.
namespace bitsieve {

/// Fits a PCA projection to `sample`, or to stored rows of `source` if `sample` is empty.
std::shared_ptr<const Projection> fit_projection(const Encoding& target, const RowTable& source,
                                                 std::span<const float> sample,
                                                 std::span<const float> weights);

/// Returns `queries`, or the tuning queries of `source`, if it has any and `queries` is empty.
std::span<const float> select_evaluation_queries(std::span<const float> queries,
                                                 const Snapshot& source);

}  // namespace bitsieve
