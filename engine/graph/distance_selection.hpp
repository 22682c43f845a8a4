#pragma once

#include <bit>
#include <span>
#include <vector>

#include "engine/simd/kernels.hpp"

namespace bitsieve {

/// Returns the first `count` elements of `buffer`, which it enlarges to allow for the reads of
/// `for_each_below` past them.
inline std::span<float> reserve_distances(std::vector<float>& buffer, std::size_t count) {
  if (buffer.size() < count + values_per_mask) buffer.resize(count + values_per_mask);
  return std::span(buffer).first(count);
}

/// Calls `visit(i)` for each `distances[i]` below `get_limit()`, which is evaluated once for every
/// `values_per_mask` elements. That many elements past the end must be readable.
template <typename GetLimit, typename Visit>
void for_each_below(const Kernels& simd, std::span<const float> distances, GetLimit get_limit,
                    Visit visit) {
  for (std::size_t first = 0; first < distances.size(); first += values_per_mask) {
    std::uint64_t mask = simd.compare_below(&distances[first], get_limit());
    if (distances.size() - first < values_per_mask)
      mask &= (std::uint64_t{1} << (distances.size() - first)) - 1;
    for (; mask != 0; mask &= mask - 1) visit(first + std::countr_zero(mask));
  }
}

}  // namespace bitsieve
