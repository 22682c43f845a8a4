#pragma once

#include <optional>
#include <vector>

#include "engine/quantize/encoding.hpp"

namespace bitsieve {

/// A centroid that is appended to the codebook when the first row needs it.
struct ReplacementCentroid {
  AlignedVector<float> values;
  double squared_radius = 0;
  /// Set by the write that appends it.
  std::optional<std::uint32_t> index{};
};

/// A stored row that a write encodes again, relative to another centroid.
struct ReencodedRow {
  /// The row's vector, projected into the index space.
  const float* point;
  float norm;
  /// If null, or if the codebook is full, the row gets the nearest centroid.
  ReplacementCentroid* replacement;
};

}  // namespace bitsieve
