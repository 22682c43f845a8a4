#include "engine/quantize/int8_prefilter.hpp"

#include <cstdlib>
#include <numeric>
#include <xsimd/xsimd.hpp>

namespace bitsieve {
namespace {

/// The parameter t of Young's inequality: a row at distance d that quantization displaced by m is
/// at a squared distance of at least (1 - t) d^2 - m^2 / t.
constexpr float young_parameter = 0.02F;
/// A bound on the error of single-precision sums, relative to their terms.
constexpr float prefilter_rounding_error = 1e-5F;

}  // namespace

Int8Prefilter::Row::Row(const RescoreVector& int8_vector, std::size_t padded_dim)
    : vector(int8_vector) {
  int sum = 0;
  for (std::size_t i = 0; i < padded_dim; ++i) sum += std::abs(int8_vector.get_int8_values()[i]);
  l1_norm = static_cast<float>(sum);
}

const Int8Prefilter::BoundCoefficients& Int8Prefilter::get_coefficients(std::uint32_t centroid) {
  if (centroid >= coefficients_.size()) coefficients_.resize(centroid + 1);
  BoundCoefficients& coefficients = coefficients_[centroid];
  if (coefficients.levels[0] != nullptr) return coefficients;
  for (std::size_t i = 0; i < query_count; ++i) {
    const CentroidCoefficients& code_coefficients =
        estimators_[i]->get_centroid_coefficients(centroid);
    const float norm_error = prefilter_rounding_error * estimators_[i]->get_norm();
    coefficients.levels[i] = code_coefficients.levels;
    coefficients.base[i] = (1 - prefilter_rounding_error) * code_coefficients.base -
                           norm_error * norm_error / young_parameter;
    // `code_coefficients` converts a sum over bits b to a sum over signs 2 b - 1. Here the sum is
    // over v + 128 for int8 values v, so the step is halved and the bias is multiplied by 128.
    coefficients.step[i] = code_coefficients.step / 2;
    coefficients.bias[i] = 128 * code_coefficients.bias;
  }
  return coefficients;
}

unsigned Int8Prefilter::compute_pass_mask(const Row& row,
                                          const std::array<float, query_count>& limits) {
  const RescoreVector& vector = row.vector;
  const bool is_dot = estimators_[0]->get_metric() == Metric::dot;
  if (vector.norm >= Codebook::max_norm) return (1U << query_count) - 1;
  const BoundCoefficients& coefficients = get_coefficients(get_centroid_index(vector.factors));
  const std::size_t padded_dim = estimators_[0]->get_padded_dim();
  std::array<float, query_count> products;
  estimators_[0]->get_simd_kernels().dot_eight_queries(
      coefficients.levels.data(), vector.get_int8_values(), padded_dim, products.data());

  const float scale = get_row_scale(vector.factors);
  const float offset =
      vector.factors.offset - prefilter_rounding_error * std::abs(vector.factors.offset);
  const float norm_error = prefilter_rounding_error * (is_dot ? 1 : vector.norm);
  // The addend m^2 / t of Young's inequality. Rounding displaces each of the `padded_dim` values by
  // at most `scale / 2`, and the factor 1.1 is a margin.
  const float row_error_term =
      (1.1F * scale * scale * static_cast<float>(padded_dim) / 4 + norm_error * norm_error) /
      young_parameter;
  // Under dot, the squared distance that corresponds to a limit depends on the row's norm.
  const float limit_scale = is_dot ? 2 / vector.norm : 1;
  const float limit_shift = row_error_term + (is_dot ? 2 + prefilter_rounding_error : 0);
  using Floats = xsimd::batch<float>;
  static_assert(query_count % Floats::size == 0);
  constexpr std::array<float, query_count> query_bits{1, 2, 4, 8, 16, 32, 64, 128};
  Floats mask(0.0F);
  for (std::size_t i = 0; i < query_count; i += Floats::size) {
    const auto load = [i](const std::array<float, query_count>& values) {
      return Floats::load_unaligned(&values[i]);
    };
    // Each query level has a rounding error of at most 0.5.
    const Floats max_product =
        load(coefficients.step) * (load(products) + 0.501F * row.l1_norm) + load(coefficients.bias);
    const Floats lower_bounds =
        (load(coefficients.base) + offset - max_product * scale) * (1 - young_parameter);
    mask += select(lower_bounds > load(limits) * limit_scale + limit_shift, Floats(0.0F),
                   load(query_bits));
  }
  std::array<float, Floats::size> lanes;
  mask.store_unaligned(lanes.data());
  return static_cast<unsigned>(std::reduce(lanes.begin(), lanes.end()));
}

}  // namespace bitsieve
