#pragma once

#include <span>
#include <vector>

#include "engine/quantize/codebook.hpp"

/// A centroid is *supported* if it is close to a mean of live rows. An unsupported centroid may
/// reveal the vector of a deleted row. Deleted rows may no longer be stored, so the criteria use
/// live rows only.
namespace bitsieve {

/// Points in the index space, of `Codebook::get_padded_dim()` values each.
using PointSpan = std::span<const float* const>;

/// Returns the mean of `points`, which must not be empty.
AlignedVector<float> compute_mean(PointSpan points, std::size_t padded_dim);

/// Returns the mean squared distance from `points` to `center`, or 0 if `points` is empty.
double compute_mean_squared_distance(PointSpan points, std::span<const float> center);

/// Returns whether `centroid` is supported. `points` is a sample of the live rows that depend on
/// it, and must include the nearest one.
bool is_centroid_supported(const Codebook& codebook, std::size_t centroid, PointSpan points);

}  // namespace bitsieve
