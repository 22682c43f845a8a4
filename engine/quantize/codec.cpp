#include "engine/quantize/codec.hpp"

#include <algorithm>
#include <cmath>

#include "bitsieve/rows.hpp"
#include "engine/base/errors.hpp"

namespace bitsieve {
namespace {

/// A residual whose components are all below this is encoded as zero, because its square would
/// underflow.
constexpr float min_residual = 1e-18F;

/// Returns factors with `centroid` in the low byte of `scale`, which is rounded up to clear that
/// byte.
CodeFactors pack_factors(float scale, std::uint32_t centroid) {
  const auto bits = round_up(std::bit_cast<std::uint32_t>(scale), max_centroids);
  return {static_cast<std::uint32_t>(bits) + centroid, 0};
}

}  // namespace

CodeFactors compute_code_factors(const SignSums& sums, std::uint32_t centroid) {
  CodeFactors factors =
      pack_factors(sums.absolute == 0 ? 0 : sums.squared / sums.absolute, centroid);
  factors.offset = sums.squared + 2 * get_row_scale(factors) * sums.signed_shift;
  return factors;
}

Encoder::Encoder(const Codebook& codebook)
    : codebook_(codebook),
      layout_(codebook.get_encoding()),
      residual_(codebook.get_padded_dim()),
      anchor_shift_(codebook.get_padded_dim()),
      zeros_(codebook.get_padded_dim()),
      levels_(codebook.get_padded_dim()),
      float_levels_(codebook.get_padded_dim()) {}

float Encoder::quantize_residual(float max_magnitude, float squared_norm) {
  const Kernels& simd = get_kernels();
  const std::size_t padded_dim = levels_.size();
  const unsigned bits = codebook_.get_encoding().get_rescore_bits();
  const auto compute_product = [&] {
    simd.expand_int8(levels_.data(), 1, zeros_.data(), float_levels_.data(), padded_dim);
    return simd.dot(float_levels_.data(), residual_.data(), padded_dim);
  };
  if (bits == 8) {
    simd.round_to_int8(residual_.data(), 127 / max_magnitude, levels_.data(), padded_dim);
    return compute_product();
  }
  // A rotated residual is nearly Gaussian, so a quantizer with few levels has the least error if it
  // clips the tails. The factors 5.97 and 2.01 give the optimal uniform steps for 16 and 4 levels
  // (Max, 1960). If the RMS error exceeds `max_clipped_error` levels, quantize again without
  // clipping.
  constexpr float max_clipped_error = 0.78F;
  const float deviation = std::sqrt(squared_norm / static_cast<float>(padded_dim));
  simd.round_to_odd(residual_.data(), (bits == 4 ? 5.97F : 2.01F) / deviation, bits, levels_.data(),
                    padded_dim);
  const float clipped_product = compute_product();
  // With v the levels and r the residual, this is |v|^2 - <v, r>^2 / |r|^2: the squared norm of the
  // component of v that is orthogonal to r.
  const float squared_error = simd.dot(float_levels_.data(), float_levels_.data(), padded_dim) -
                              clipped_product * (clipped_product / squared_norm);
  if (squared_error <= max_clipped_error * max_clipped_error * static_cast<float>(padded_dim))
    return clipped_product;
  simd.round_to_odd(residual_.data(), static_cast<float>(1U << bits) / max_magnitude, bits,
                    levels_.data(), padded_dim);
  return compute_product();
}

RescoreVector Encoder::encode(const float* projected, float norm, std::uint32_t centroid,
                              std::byte* code, std::byte* values) {
  const Kernels& simd = get_kernels();
  const std::size_t padded_dim = codebook_.get_padded_dim();
  const float* center = codebook_.get_centroid(centroid);
  float* residual = residual_.data();
  const float max_magnitude = simd.subtract(projected, center, residual, padded_dim);
  const bool is_zero_residual = max_magnitude < min_residual;
  simd.subtract(center, codebook_.get_centroid(codebook_.get_anchor(centroid)),
                anchor_shift_.data(), padded_dim);

  SignSums sums = simd.compute_sign_sums(residual, anchor_shift_.data(), padded_dim);
  if (is_zero_residual) sums.absolute = 0;
  const CodeFactors code_factors = compute_code_factors(sums, centroid);
  simd.pack_signs(residual, code, padded_dim);
  store_value(code + layout_.sign_bytes, code_factors);
  layout_.mark_noise_shaped(code, false);
  if (codebook_.get_metric() == Metric::dot)
    store_value(code + layout_.sign_bytes + sizeof code_factors, norm);

  const Encoding& encoding = codebook_.get_encoding();
  if (is_zero_residual) {
    std::fill_n(values, encoding.get_rescore_bytes(), std::byte{0});
    return {pack_factors(0, centroid), norm, values};
  }
  const float product = quantize_residual(max_magnitude, sums.squared);
  CodeFactors rescore_factors = pack_factors(sums.squared / product, centroid);
  // The first term equals |r|^2 for an exact scale. This form compensates for the rounding of the
  // scale.
  rescore_factors.offset = (2 * get_row_scale(rescore_factors) * product - sums.squared) +
                           2 * get_row_scale(rescore_factors) *
                               simd.dot(anchor_shift_.data(), float_levels_.data(), padded_dim);
  if (encoding.rescore == Rescore::int8) {
    std::memcpy(values, levels_.data(), padded_dim);
  } else {
    simd.pack_levels(levels_.data(), encoding.get_rescore_bits(), values, padded_dim);
  }
  return {rescore_factors, norm, values};
}

void decode_rescore_vector(const Codebook& codebook, const RescoreVector& row, float* point) {
  const std::size_t padded_dim = codebook.get_padded_dim();
  const std::int8_t* levels = row.get_int8_values();
  std::array<std::int8_t, max_dim> unpacked_levels;
  if (const unsigned bits = codebook.get_encoding().get_rescore_bits(); bits < 8) {
    get_kernels().unpack_levels(row.values, bits, unpacked_levels.data(), padded_dim);
    levels = unpacked_levels.data();
  }
  get_kernels().expand_int8(levels, get_row_scale(row.factors),
                            get_checked_centroid(codebook, get_centroid_index(row.factors)), point,
                            padded_dim);
}

const float* get_checked_centroid(const Codebook& codebook, std::uint32_t centroid) {
  if (centroid >= codebook.size()) {
    throw_error(ErrorCode::corruption,
                "a row refers to centroid {}, but the codebook has {} centroids", centroid,
                codebook.size());
  }
  return codebook.get_centroid(centroid);
}

}  // namespace bitsieve
