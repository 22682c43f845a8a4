#pragma once

#include <span>

#include "engine/quantize/codec.hpp"

namespace bitsieve {

/// Moves the quantization error of binary codes into the directions in which queries vary least.
///
/// For a residual r, it chooses the signs b that locally minimize (s b - r)' H (s b - r), where H
/// is the covariance of sample residuals plus a multiple of the identity. The code's layout and its
/// estimator do not change. The error falls for queries that resemble the sample, and rises for
/// others. Thread-safe.
class NoiseShaper {
 public:
  /// The bounds of the size of a sample.
  static constexpr std::size_t min_sample_size = 1024;
  static constexpr std::size_t max_sample_size = 4096;

  /// Shaping reads the residual from an int8 rescore vector, and its cost is quadratic in the
  /// dimension.
  static bool supports(const Encoding& encoding) {
    return encoding.rescore == Rescore::int8 && encoding.get_padded_dim() <= 2048;
  }

  /// `codebook` must outlive the shaper.
  NoiseShaper(const Codebook& codebook, std::span<const RescoreVector> sample);

  /// Replaces each of the unshaped `codes` with a shaped code of the corresponding one of `rows`.
  void shape_codes(std::span<const RescoreVector> rows, std::span<std::byte* const> codes) const;

 private:
  struct Buffers;

  void flip_signs(Buffers& buffers) const;
  void write_code(const RescoreVector& row, Buffers& buffers, std::byte* code) const;

  const Codebook& codebook_;
  std::size_t dim_;
  /// H, scaled so that its largest element off the diagonal is 127. The diagonal is separate.
  AlignedVector<std::int8_t> off_diagonal_;
  AlignedVector<std::int16_t> diagonal_;
};

}  // namespace bitsieve
