#include "engine/quantize/estimator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "engine/quantize/scale.hpp"

namespace bitsieve {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
/// The fraction of a Gaussian residual's squared norm that sign quantization loses.
constexpr float sign_loss_fraction = 1 - 2 / std::numbers::pi_v<float>;
/// The same for a typical noise-shaped code.
constexpr float shaped_loss_fraction = 0.43F;
/// The standard deviation of the error of rounding to an integer: 1 / sqrt(12).
constexpr float rounding_deviation = 0.2887F;
/// A bound on the relative error of rotating and summing in single precision.
constexpr float relative_float_error = 2e-6F;
/// An absolute error that exceeds the norm of any residual that `Encoder` encodes as zero.
constexpr float absolute_float_error = 1e-15F;
/// The norm to which a query is clamped. Its square fits in a float, and it exceeds every row's
/// norm by so much that clamping reduces the distances to all rows by the same amount, to float
/// precision.
constexpr float max_query_norm = 1000 * Codebook::max_norm;
/// A scan meets nearly all of this many centroids, and each miss would interrupt a batch of codes.
constexpr std::size_t max_prefilled_centroids = 40;

}  // namespace

void Estimator::reset_source(const Codebook& codebook, bool is_row_source) {
  codebook_ = &codebook;
  simd_ = &get_kernels();
  point_.resize(codebook.get_padded_dim());
  centered_point_.resize(codebook.get_padded_dim());
  is_row_source_ = is_row_source;
  uses_tables_ = true;
  has_prefilled_ = false;
  source_squared_error_ = 0;
  removed_length_ = 0;
  error_margin_ = 0;
  distortion_factor_ = codebook.get_encoding().is_partially_indexed() ? min_distortion_factor : 1;
  ++source_generation_;
  is_dot_ = codebook.get_metric() == Metric::dot;
  while (filled_count_ > 0) coefficients_[filled_centroids_[--filled_count_]].levels = nullptr;
}

void Estimator::set_query(const Codebook& codebook, std::span<const float> query) {
  reset_source(codebook, false);
  query_length_ = compute_length(query);
  if (get_metric() != Metric::l2 || get_encoding().originals != Originals::none) {
    norm_ = codebook.project(query, point_.data());
    return;
  }
  // Without originals, estimates are the final scores, so they must be valid for any query length.
  norm_ = codebook.project(query, point_.data(), max_query_norm);
  if (const double ratio = query_length_ * codebook.get_scale() / max_query_norm; ratio > 1) {
    removed_length_ = (ratio - 1) * compute_length(point_);
  }
}

void Estimator::set_source_row(const Codebook& codebook, const RescoreVector& row) {
  reset_source(codebook, true);
  norm_ = row.norm;
  const float error = get_row_scale(row.factors) *
                      QuantizationLevels::from_precision(get_encoding().rescore).typical_rms_error;
  source_squared_error_ = error * error * static_cast<float>(point_.size());
  decode_rescore_vector(codebook, row, point_.data());
}

void Estimator::set_source_point(const Codebook& codebook, std::span<const float> point,
                                 float norm) {
  reset_source(codebook, true);
  norm_ = norm;
  std::ranges::copy(point, point_.begin());
}

void Estimator::set_source_code(const Codebook& codebook, const std::byte* code) {
  reset_source(codebook, true);
  uses_tables_ = false;
  const CodeLayout layout(get_encoding());
  const CodeFactors factors = layout.read_factors(code);
  const float scale = get_row_scale(factors);
  if (is_dot_) norm_ = layout.read_norm(code);
  source_squared_error_ = (is_noise_shaped(factors) ? shaped_loss_fraction : sign_loss_fraction) *
                          scale * scale * static_cast<float>(point_.size());
  simd_->expand_signs(code, scale, get_checked_centroid(codebook, get_centroid_index(factors)),
                      point_.data(), point_.size());
}

template <typename Level>
Estimator::QuantizedSource<Level>& Estimator::quantize_source(
    std::deque<QuantizedSource<Level>>& cache, std::uint32_t anchor) {
  if (anchor >= cache.size()) cache.resize(anchor + 1);
  QuantizedSource<Level>& cache_entry = cache[anchor];
  if (cache_entry.source_generation == source_generation_) return cache_entry;
  constexpr bool is_for_codes = sizeof(Level) == 1;
  const std::size_t padded_dim = point_.size();
  const float max_magnitude = simd_->subtract(point_.data(), codebook_->get_centroid(anchor),
                                              centered_point_.data(), padded_dim);
  cache_entry.source_generation = source_generation_;
  cache_entry.step =
      std::max(max_magnitude, 1e-30F) / (is_for_codes ? max_code_level : max_rescore_level);
  cache_entry.levels.resize(is_for_codes ? 5 * padded_dim : padded_dim);
  if constexpr (is_for_codes) {
    cache_entry.tables = {reinterpret_cast<std::uint8_t*>(&cache_entry.levels[padded_dim])};
    cache_entry.sum = static_cast<float>(simd_->round_to_int8(
        centered_point_.data(), 1 / cache_entry.step, cache_entry.levels.data(), padded_dim));
  } else {
    simd_->round_to_int16(centered_point_.data(), 1 / cache_entry.step, cache_entry.levels.data(),
                          padded_dim);
  }
  return cache_entry;
}

float Estimator::compute_bias(std::uint32_t centroid) const {
  const auto& query = code_queries_[codebook_->get_anchor(centroid)];
  const float bias = -2 * query.step * query.sum;
  return error_margin_ == 0 ? bias : bias + error_margin_ * unit_deviations_[centroid];
}

float Estimator::compute_code_deviation(const std::byte* code) const {
  const CodeLayout layout(get_encoding());
  const CodeFactors factors = layout.read_factors(code);
  const float deviation = get_row_scale(factors) * unit_deviations_[get_centroid_index(factors)];
  return is_dot_ ? deviation * layout.read_norm(code) / 2 : deviation;
}

void Estimator::fill_coefficients(std::uint32_t centroid) {
  const float* center = get_checked_centroid(*codebook_, centroid);
  const std::uint32_t anchor = codebook_->get_anchor(centroid);
  auto& query = quantize_source(code_queries_, anchor);
  CentroidCoefficients& coefficients = coefficients_[centroid];
  coefficients.levels = query.levels.data();
  coefficients.tables = uses_tables_ ? &query.tables : nullptr;
  coefficients.base =
      simd_->compute_squared_distance(point_.data(), center, point_.size()) - source_squared_error_;
  coefficients.step = 4 * query.step;
  if (!is_row_source_) {
    const float rounding_error = rounding_deviation * query.step;
    unit_deviations_[centroid] =
        2 * std::sqrt(sign_loss_fraction * coefficients.base +
                      rounding_error * rounding_error * static_cast<float>(point_.size()));
  }
  coefficients.bias = compute_bias(centroid);
  filled_centroids_[filled_count_++] = static_cast<std::uint8_t>(centroid);
}

void Estimator::set_error_margin(float deviations) {
  error_margin_ = deviations;
  for (std::size_t i = 0; i < filled_count_; ++i)
    coefficients_[filled_centroids_[i]].bias = compute_bias(filled_centroids_[i]);
}

float Estimator::to_dot_distance(float squared_distance, float row_norm) const {
  if (!is_row_source_) {
    // If the row's norm was clamped, the score of its original has no upper bound.
    if (row_norm >= Codebook::max_norm && get_encoding().originals != Originals::none)
      return -infinity;
    return query_length_ == 0 ? 0 : row_norm * (squared_distance / 2 - 1);
  }
  // The squared distance between the inverted points, given that between their unit directions.
  const float inverse_source_norm = 1 / std::max(norm_, 1 / Codebook::max_norm);
  const float inverse_row_norm = 1 / std::max(row_norm, 1 / Codebook::max_norm);
  return (inverse_source_norm - inverse_row_norm) * (inverse_source_norm - inverse_row_norm) +
         inverse_source_norm * inverse_row_norm * squared_distance;
}

CodeQuery Estimator::make_code_query() {
  const auto fill_callback = [](void* self, std::uint32_t centroid) {
    static_cast<Estimator*>(self)->fill_coefficients(centroid);
  };
  return {point_.size(), coefficients_.data(), fill_callback, this};
}

template <typename GetCode>
void Estimator::convert_estimates(std::size_t count, GetCode get_code, float* out) const {
  if (distortion_factor_ != 1 && error_margin_ != 0) {
    for (std::size_t i = 0; i < count; ++i) out[i] *= distortion_factor_;
  }
  if (!is_dot_) return;
  const CodeLayout layout(get_encoding());
  for (std::size_t i = 0; i < count; ++i)
    out[i] = to_dot_distance(out[i], layout.read_norm(get_code(i)));
}

void Estimator::estimate_distances(const std::byte* const* codes, std::size_t count,
                                   std::size_t prefetch_limit, float* out) {
  simd_->estimate_codes(make_code_query(), codes, count, prefetch_limit, out);
  convert_estimates(count, [=](std::size_t i) { return codes[i]; }, out);
}

void Estimator::convert_run_estimates(std::span<const std::byte* const> runs, float* out) const {
  const std::size_t code_bytes = CodeLayout(get_encoding()).bytes;
  const auto get_code = [=](std::size_t i) {
    return runs[i / codes_per_run] + i % codes_per_run * code_bytes;
  };
  convert_estimates(runs.size() * codes_per_run, get_code, out);
}

void Estimator::estimate_runs(std::span<const std::byte* const> runs, float* out) {
  if (!std::exchange(has_prefilled_, true) && codebook_->size() <= max_prefilled_centroids) {
    for (std::uint32_t centroid = 0; centroid < codebook_->size(); ++centroid) {
      if (!codebook_->is_excluded(centroid)) get_centroid_coefficients(centroid);
    }
  }
  simd_->estimate_runs(make_code_query(), runs.data(), runs.size(),
                       CodeLayout(get_encoding()).bytes, out);
  convert_run_estimates(runs, out);
}

void Estimator::estimate_shared_runs(std::span<Estimator* const> estimators,
                                     std::span<const std::byte* const> runs, float* const* outs) {
  // The lookup tables of this many queries stay in the L1 cache.
  std::array<CodeQuery, 16> queries;
  for (std::size_t first = 0; first < estimators.size(); first += queries.size()) {
    const auto group =
        estimators.subspan(first, std::min(queries.size(), estimators.size() - first));
    for (std::size_t i = 0; i < group.size(); ++i) queries[i] = group[i]->make_code_query();
    group[0]->simd_->estimate_shared_runs(queries.data(), group.size(), runs.data(), runs.size(),
                                          CodeLayout(group[0]->get_encoding()).bytes, outs + first);
    for (std::size_t i = 0; i < group.size(); ++i)
      group[i]->convert_run_estimates(runs, outs[first + i]);
  }
}

Interval Estimator::bound_rescore_distance(const RescoreVector& row, float deviations) {
  const std::uint32_t centroid = get_centroid_index(row.factors);
  const float base = get_centroid_coefficients(centroid).base;
  const std::uint32_t anchor = codebook_->get_anchor(centroid);
  const auto& query = quantize_source(rescore_queries_, anchor);
  const float scale = get_row_scale(row.factors);
  const std::size_t padded_dim = point_.size();
  const unsigned bits = get_encoding().get_rescore_bits();
  const auto product = static_cast<float>(
      bits == 8 ? simd_->dot_int8(query.levels.data(), row.get_int8_values(), padded_dim)
                : simd_->dot_packed(query.levels.data(), row.values, bits, padded_dim));
  const float cross_term = 2 * scale * query.step * product;
  const float estimate = std::max(base + row.factors.offset - cross_term, 0.0F);
  if (get_encoding().originals == Originals::none) {
    const float distance = is_dot_ ? to_dot_distance(estimate, row.norm) : estimate;
    return {distance, distance};
  }

  // Quantizing the query changes the estimate by at most `query_error`. Quantizing the row
  // displaces it by `row_error` in the direction of the query, so the estimate for a row at
  // distance d is within 2 d row_error of d^2.
  const QuantizationLevels levels = QuantizationLevels::from_precision(get_encoding().rescore);
  const float sqrt_dim = std::sqrt(static_cast<float>(padded_dim));
  const bool is_worst_case = deviations == infinity;
  const float row_error = scale * (is_worst_case ? sqrt_dim * levels.max_rms_error
                                                 : deviations * levels.typical_rms_error) +
                          bound_float_error(row.norm);
  const float query_error =
      2 * scale * sqrt_dim * query.step *
          (is_worst_case ? levels.max_level * sqrt_dim / 2
                         : levels.typical_level * deviations * rounding_deviation) +
      relative_float_error * (base + std::abs(row.factors.offset) + std::abs(cross_term));
  const float min_distance =
      std::sqrt(std::max(estimate - query_error, 0.0F) + row_error * row_error) - row_error;
  const float max_distance = std::sqrt(estimate + query_error + row_error * row_error) + row_error;
  Interval interval = to_metric_interval(
      {min_distance * min_distance * distortion_factor_, max_distance * max_distance}, row.norm);
  if (get_encoding().is_partially_indexed()) interval.upper = infinity;
  return interval;
}

Interval Estimator::bound_original_distance(float squared_distance, float row_norm) const {
  const float distance = std::sqrt(squared_distance);
  const float error = 10 * relative_float_error * distance + bound_float_error(row_norm);
  const float min_distance = std::max(distance - error, 0.0F);
  return to_metric_interval({min_distance * min_distance, (distance + error) * (distance + error)},
                            row_norm);
}

float Estimator::bound_float_error(float row_norm) const {
  return relative_float_error * (get_metric() == Metric::l2 ? norm_ + row_norm : 2.0F) +
         absolute_float_error;
}

Interval Estimator::to_metric_interval(Interval interval, float row_norm) const {
  if (is_dot_) {
    const float norm_error = relative_float_error * row_norm + std::numeric_limits<float>::min();
    interval = {to_dot_distance(interval.lower, row_norm) - norm_error,
                to_dot_distance(interval.upper, row_norm) + norm_error};
  }
  // If either norm was clamped, the true distance has no upper bound.
  if (row_norm >= Codebook::max_norm ||
      (get_metric() == Metric::l2 && norm_ >= Codebook::max_norm)) {
    interval.upper = infinity;
  }
  return interval;
}

double Estimator::to_distance(double score) const {
  const double scaled_score = score * codebook_->get_scale();
  switch (codebook_->get_metric()) {
    case Metric::cosine:
      return 2 - 2 * score;
    case Metric::dot:
      return query_length_ == 0 ? 0 : -scaled_score / query_length_;
    case Metric::l2:
      break;
  }
  const double clamped_distance =
      removed_length_ > 0 ? std::max(scaled_score - removed_length_, 0.0) : scaled_score;
  return clamped_distance * clamped_distance;
}

double Estimator::to_score(double distance) const {
  const double max_float = std::numeric_limits<float>::max();
  distance = std::clamp(distance, -max_float, max_float);
  if (get_metric() == Metric::cosine) return std::max(1 - distance / 2, -1.0);
  return (is_dot_ ? 0 - distance * query_length_ : std::sqrt(distance) + removed_length_) /
         codebook_->get_scale();
}

}  // namespace bitsieve
