#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "engine/quantize/codebook.hpp"

/// A row's binary code and its rescore vector both approximate its residual r from its centroid c
/// as `scale` times a vector v of small integers: signs for the code (RaBitQ; Gao and Long, SIGMOD
/// 2024), and levels of 8, 4 or 2 bits for rescoring. `scale` makes the quantization error
/// orthogonal to r, so estimates are unbiased. With a the centroid's anchor, the squared distance
/// to a query q is estimated by
///
///     |q - c|^2 + offset - 2 scale <q - a, v>,   where offset = |r|^2 + 2 scale <c - a, v>.
namespace bitsieve {

inline std::uint32_t get_centroid_index(const CodeFactors& factors) {
  return factors.scale_and_centroid % max_centroids;
}

inline float get_row_scale(const CodeFactors& factors) {
  return std::bit_cast<float>(factors.scale_and_centroid - get_centroid_index(factors));
}

/// Returns whether a `NoiseShaper` chose the signs of a code in the graph. The lowest bit of
/// `offset` holds this flag.
inline bool is_noise_shaped(const CodeFactors& factors) {
  return std::bit_cast<std::uint32_t>(factors.offset) % 2 != 0;
}

/// Returns the factors of a code of `centroid`. `sums` must be computed with the code's signs.
CodeFactors compute_code_factors(const SignSums& sums, std::uint32_t centroid);

/// The layout of a binary code: sign bits, CodeFactors and, under `dot` only, the row's norm.
struct CodeLayout {
  explicit CodeLayout(const Encoding& encoding)
      : sign_bytes(encoding.get_padded_dim() / 8),
        bytes(sign_bytes + sizeof(CodeFactors) +
              (encoding.metric == Metric::dot ? sizeof(float) : 0)) {}

  CodeFactors read_factors(const std::byte* code) const {
    return load_value<CodeFactors>(code + sign_bytes);
  }
  void mark_noise_shaped(std::byte* code, bool is_shaped) const {
    std::byte& low_byte = code[sign_bytes + offsetof(CodeFactors, offset)];
    low_byte = (low_byte & ~std::byte{1}) | (is_shaped ? std::byte{1} : std::byte{0});
  }
  float read_norm(const std::byte* code) const {
    return load_value<float>(code + sign_bytes + sizeof(CodeFactors));
  }

  std::size_t sign_bytes;
  std::size_t bytes;
};

/// A view of a row's scalar-quantized residual, which refines the estimate from its binary code.
struct RescoreVector {
  CodeFactors factors;
  /// The norm that `Codebook::project` returned for the row.
  float norm;
  const std::byte* values;

  /// Valid only for `Rescore::int8`.
  const std::int8_t* get_int8_values() const {
    return reinterpret_cast<const std::int8_t*>(values);
  }
};

/// The magnitudes of a rescore vector's levels and quantization errors, in units of the row's
/// scale.
struct QuantizationLevels {
  static QuantizationLevels from_precision(Rescore rescore) {
    // The entries are for int8, int4 and int2.
    constexpr std::array<QuantizationLevels, 3> levels_by_precision{
        {{127, 48, 0.51F, 0.2887F}, {15, 7, 1.01F, 0.68F}, {3, 2.3F, 1.01F, 0.7F}}};
    return levels_by_precision[static_cast<std::size_t>(rescore)];
  }

  float max_level;
  float typical_level;
  /// The root mean square error over a row: an upper bound, and a typical value.
  float max_rms_error;
  float typical_rms_error;
};

/// Encodes projected vectors. It holds scratch buffers, so each thread needs its own.
class Encoder {
 public:
  explicit Encoder(const Codebook& codebook);

  /// Writes the binary code to `code` and the rescore levels to `values`, to which the result
  /// points.
  RescoreVector encode(const float* projected, float norm, std::uint32_t centroid, std::byte* code,
                       std::byte* values);

 private:
  /// Quantizes `residual_` into `levels_`, and copies those as floats to `float_levels_`. Returns
  /// the dot product of the levels and the residual.
  float quantize_residual(float max_magnitude, float squared_norm);

  const Codebook& codebook_;
  CodeLayout layout_;
  AlignedVector<float> residual_;
  /// The centroid minus its anchor.
  AlignedVector<float> anchor_shift_;
  AlignedVector<float> zeros_;
  AlignedVector<std::int8_t> levels_;
  AlignedVector<float> float_levels_;
};

/// Writes the `get_padded_dim()` values of the index-space point that `row` approximates to
/// `point`.
void decode_rescore_vector(const Codebook& codebook, const RescoreVector& row, float* point);

/// Returns the values of `centroid`. Throws `corruption` if the index is out of range.
const float* get_checked_centroid(const Codebook& codebook, std::uint32_t centroid);

}  // namespace bitsieve
