#pragma once

#include <boost/align/aligned_allocator.hpp>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "bitsieve/options.hpp"
#include "engine/base/bytes.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {

template <typename T>
using AlignedVector = std::vector<T, boost::alignment::aligned_allocator<T, 64>>;

/// The settings that determine a database's binary codes, rescore vectors and originals.
struct Encoding {
  std::size_t dim = 0;
  std::size_t index_dim = 0;
  Metric metric = Metric::cosine;
  /// Applies only if `is_reduced()`.
  Reduce reduce = Reduce::truncate;
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  std::uint64_t rotation_seed = 1;

  bool operator==(const Encoding&) const = default;

  bool is_reduced() const { return index_dim < dim; }
  bool uses_pca() const { return is_reduced() && reduce == Reduce::pca; }
  /// Returns whether scores depend on dimensions that codes and rescore vectors omit.
  bool is_partially_indexed() const { return is_reduced() && originals != Originals::none; }

  /// Returns the dimension of codes and rescore vectors. It is at least 256: the extra bits need no
  /// additional cache line, and reduce the estimation error.
  std::size_t get_padded_dim() const {
    return round_up(index_dim < 2 * group_dims ? 2 * group_dims : index_dim, group_dims);
  }

  unsigned get_rescore_bits() const { return 8U >> static_cast<unsigned>(rescore); }
  std::size_t get_rescore_bytes() const { return get_padded_dim() * get_rescore_bits() / 8; }
};

}  // namespace bitsieve
