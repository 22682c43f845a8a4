#include "engine/quantize/noise_shaper.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/page_vector.hpp"

namespace bitsieve {
namespace {

/// The number of vectors in a call of `Kernels::dot_eight_queries`.
constexpr std::size_t product_batch_size = 8;
/// The multiple of the mean eigenvalue that is added to the covariance's diagonal. It limits the
/// error for queries unlike the sample.
constexpr float diagonal_loading = 0.3F;
/// The ratio of s to the scale of the unshaped code.
constexpr float shaping_scale_factor = 1.05F;
/// The levels per standard deviation of a sample residual, and per unit of b - r / s.
constexpr float sample_levels_per_deviation = 8;
constexpr float error_levels_per_unit = 12;
/// The largest diagonal element, for which the gradient still fits in 16 bits.
constexpr float max_diagonal = 4000;
/// Shaping may reduce the product of the signs and the residual to this fraction, but no further.
constexpr float min_product_fraction = 0.8F;

/// Writes `values * factor`, rounded and clamped to `max_code_level`, to `out`. Returns their sum.
std::int32_t round_to_code_levels(std::span<float> values, float factor, std::int8_t* out) {
  const float limit = max_code_level / factor;
  for (float& value : values) value = std::min(std::max(value, -limit), limit);
  return get_kernels().round_to_int8(values.data(), factor, out, values.size());
}

/// Returns the lower triangle of the covariance of the normalized residuals of `sample`, in a
/// square matrix.
PageVector<float> compute_covariance(std::span<const RescoreVector> sample, std::size_t dim) {
  const std::size_t stride = round_up(sample.size(), group_dims);
  PageVector<std::int8_t> columns(dim * stride);
  std::vector<float> column_sums(dim);
  std::vector<float> values(dim);
  std::vector<std::int8_t> levels(dim);
  for (std::size_t row = 0; row < sample.size(); ++row) {
    std::copy_n(sample[row].get_int8_values(), dim, values.begin());
    const float variance =
        get_kernels().dot(values.data(), values.data(), dim) / static_cast<float>(dim);
    if (variance == 0) continue;
    round_to_code_levels(values, sample_levels_per_deviation / std::sqrt(variance), levels.data());
    for (std::size_t i = 0; i < dim; ++i) {
      columns[i * stride + row] = levels[i];
      column_sums[i] += levels[i];
    }
  }
  PageVector<float> covariance(dim * dim);
  for (std::size_t first = 0; first < dim; first += product_batch_size) {
    std::array<const std::int8_t*, product_batch_size> batch;
    for (std::size_t j = 0; j < batch.size(); ++j) batch[j] = &columns[(first + j) * stride];
    for (std::size_t i = first; i < dim; ++i) {
      float* const products = &covariance[i * dim + first];
      get_kernels().dot_eight_queries(batch.data(), &columns[i * stride], stride, products);
      for (std::size_t j = 0; j < batch.size(); ++j) products[j] -= 128 * column_sums[first + j];
    }
  }
  return covariance;
}

}  // namespace

struct NoiseShaper::Buffers {
  explicit Buffers(std::size_t dim)
      : signs(dim), gradient(dim), values(dim), float_signs(dim), shift(dim) {}

  AlignedVector<std::int16_t> signs;
  /// H (b - r / s).
  AlignedVector<std::int16_t> gradient;
  AlignedVector<float> values;
  AlignedVector<float> float_signs;
  AlignedVector<float> shift;
};

NoiseShaper::NoiseShaper(const Codebook& codebook, std::span<const RescoreVector> sample)
    : codebook_(codebook),
      dim_(codebook.get_padded_dim()),
      off_diagonal_(dim_ * dim_),
      diagonal_(dim_) {
  const PageVector<float> covariance = compute_covariance(sample, dim_);
  float mean_variance = 0;
  float max_variance = 0;
  float max_covariance = 1;
  for (std::size_t i = 0; i < dim_; ++i) {
    mean_variance += covariance[i * dim_ + i] / static_cast<float>(dim_);
    max_variance = std::max(max_variance, covariance[i * dim_ + i]);
    max_covariance =
        std::max(max_covariance, get_kernels().find_max_magnitude(&covariance[i * dim_], i));
  }
  const float loading = diagonal_loading * mean_variance + 1;
  const float factor = std::min(127 / max_covariance, max_diagonal / (max_variance + loading));
  for (std::size_t i = 0; i < dim_; ++i) {
    diagonal_[i] = static_cast<std::int16_t>(factor * (covariance[i * dim_ + i] + loading));
    for (std::size_t j = 0; j < i; ++j) {
      off_diagonal_[i * dim_ + j] = off_diagonal_[j * dim_ + i] =
          static_cast<std::int8_t>(std::lrint(factor * covariance[i * dim_ + j]));
    }
  }
}

void NoiseShaper::shape_codes(std::span<const RescoreVector> rows,
                              std::span<std::byte* const> codes) const {
  const Kernels& simd = get_kernels();
  Buffers buffers(dim_);
  AlignedVector<std::int8_t> errors(product_batch_size * dim_);
  std::vector<float> products(dim_ * product_batch_size);
  std::array<const std::int8_t*, product_batch_size> batch;
  std::array<float, product_batch_size> error_sums{};
  for (std::size_t j = 0; j < batch.size(); ++j) batch[j] = &errors[j * dim_];
  const auto get_sign = [](std::int8_t level) { return level > 0 ? 1 : -1; };

  for (std::size_t first = 0; first < rows.size(); first += product_batch_size) {
    const std::size_t count = std::min(product_batch_size, rows.size() - first);
    for (std::size_t j = 0; j < count; ++j) {
      const std::int8_t* const levels = rows[first + j].get_int8_values();
      float* const values = buffers.values.data();
      std::copy_n(levels, dim_, values);
      const SignSums sums = simd.compute_sign_sums(values, values, dim_);
      const float inverse_scale = sums.absolute / (shaping_scale_factor * sums.squared + 1);
      for (std::size_t i = 0; i < dim_; ++i)
        values[i] = static_cast<float>(get_sign(levels[i])) - inverse_scale * values[i];
      error_sums[j] = static_cast<float>(
          round_to_code_levels(buffers.values, error_levels_per_unit, &errors[j * dim_]));
    }
    // One pass over H serves the whole batch.
    for (std::size_t i = 0; i < dim_; ++i) {
      simd.dot_eight_queries(batch.data(), &off_diagonal_[i * dim_], dim_,
                             &products[i * product_batch_size]);
    }
    for (std::size_t j = 0; j < count; ++j) {
      const std::int8_t* const levels = rows[first + j].get_int8_values();
      for (std::size_t i = 0; i < dim_; ++i) {
        buffers.signs[i] = static_cast<std::int16_t>(get_sign(levels[i]));
        const float product = products[i * product_batch_size + j] - 128 * error_sums[j] +
                              static_cast<float>(diagonal_[i] * batch[j][i]);
        buffers.gradient[i] =
            static_cast<std::int16_t>(static_cast<int>(product * (1 / error_levels_per_unit)));
      }
      flip_signs(buffers);
      write_code(rows[first + j], buffers, codes[first + j]);
    }
  }
}

// Steepest descent. Flipping sign i lowers the objective if b_i times gradient i exceeds H_ii.
void NoiseShaper::flip_signs(Buffers& buffers) const {
  const auto update_gradient = get_kernels().update_gradient;
  std::size_t index = 0;
  int factor = 0;
  for (std::size_t flip_count = 0; flip_count < dim_ / 4; ++flip_count) {
    index = update_gradient(buffers.gradient.data(), &off_diagonal_[index * dim_], factor,
                            buffers.signs.data(), diagonal_.data(), dim_);
    if (index == dim_) return;
    factor = 2 * buffers.signs[index];
    buffers.signs[index] = static_cast<std::int16_t>(-buffers.signs[index]);
    buffers.gradient[index] =
        static_cast<std::int16_t>(buffers.gradient[index] - factor * diagonal_[index]);
  }
}

void NoiseShaper::write_code(const RescoreVector& row, Buffers& buffers, std::byte* code) const {
  const Kernels& simd = get_kernels();
  const CodeLayout layout(codebook_.get_encoding());
  const std::uint32_t centroid = get_centroid_index(row.factors);
  float* const residual = buffers.values.data();
  float* const signs = buffers.float_signs.data();
  std::ranges::fill(buffers.shift, 0.0F);
  simd.expand_int8(row.get_int8_values(), get_row_scale(row.factors), buffers.shift.data(),
                   residual, dim_);
  std::ranges::copy(buffers.signs, signs);
  const float* const center = get_checked_centroid(codebook_, centroid);
  simd.subtract(center, codebook_.get_centroid(codebook_.get_anchor(centroid)),
                buffers.shift.data(), dim_);
  const SignSums unshaped_sums = simd.compute_sign_sums(residual, residual, dim_);
  const float product = simd.dot(residual, signs, dim_);
  if (product > min_product_fraction * unshaped_sums.absolute) {
    const SignSums sums{product, unshaped_sums.squared,
                        simd.dot(buffers.shift.data(), signs, dim_)};
    simd.pack_signs(signs, code, dim_);
    store_value(code + layout.sign_bytes, compute_code_factors(sums, centroid));
  }
  layout.mark_noise_shaped(code, true);
}

}  // namespace bitsieve
