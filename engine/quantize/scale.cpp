#include "engine/quantize/scale.hpp"

#include <algorithm>
#include <cmath>
#include <format>

#include "bitsieve/error.hpp"

namespace bitsieve {
namespace {

/// Under l2, the squared components of a shorter vector's residual underflow.
constexpr double min_l2_norm = 1e-13;
/// Under dot, the norm is stored separately from the direction, and only has to be a normal float.
constexpr double min_dot_norm = 1e-30;

/// Every norm with a binary exponent in this range is representable under every metric.
constexpr int min_exponent = -43;
constexpr int max_exponent = 48;
constexpr int exponent_range = max_exponent - min_exponent;

/// Binary orders of magnitude reserved on each side of the known lengths, if the range allows.
constexpr int preferred_margin = 20;
/// The range is extended to length 1 only if this margin remains.
constexpr int required_margin = 6;

double get_min_norm(Metric metric) { return metric == Metric::l2 ? min_l2_norm : min_dot_norm; }

}  // namespace

void LengthHistogram::add_length(double length) {
  if (length > 0) ++counts_[std::ilogb(length)];
}

double LengthHistogram::choose_scale() const {
  if (counts_.empty()) return 1;
  int low_exponent = 0;
  int high_exponent = 0;
  std::size_t covered_count = 0;
  for (auto first = counts_.begin(); first != counts_.end(); ++first) {
    const auto end = counts_.upper_bound(first->first + exponent_range);
    std::size_t count = 0;
    for (auto entry = first; entry != end; ++entry) count += entry->second;
    if (count < covered_count) continue;
    covered_count = count;
    low_exponent = first->first;
    high_exponent = std::prev(end)->first;
  }
  auto median = counts_.find(low_exponent);
  for (std::size_t count = median->second; count <= covered_count / 2;) count += (++median)->second;

  if (std::max(high_exponent, 0) - std::min(low_exponent, 0) + 2 * required_margin <=
      exponent_range) {
    low_exponent = std::min(low_exponent, 0);
    high_exponent = std::max(high_exponent, 0);
  }
  const int margin =
      std::min(preferred_margin, (exponent_range - (high_exponent - low_exponent)) / 2);
  return std::ldexp(1.0, std::clamp(-median->first, min_exponent - low_exponent + margin,
                                    max_exponent - high_exponent - margin));
}

double compute_length(std::span<const float> vector) {
  return std::sqrt(
      get_kernels().compute_exact_sums(vector.data(), vector.data(), vector.size()).product);
}

double choose_scale(const Encoding& encoding, std::span<const float> vectors) {
  if (encoding.metric == Metric::cosine) return 1;
  LengthHistogram histogram;
  for (std::size_t offset = 0; offset < vectors.size(); offset += encoding.dim) {
    histogram.add_length(compute_length(vectors.subspan(offset, encoding.dim)));
  }
  return histogram.choose_scale();
}

bool is_representable(Metric metric, double scale, double length) {
  if (metric == Metric::cosine || length == 0) return true;
  const double norm = length * scale;
  return norm >= get_min_norm(metric) && norm < Codebook::max_norm;
}

void check_vector_lengths(const Encoding& encoding, double scale, std::span<const float> vectors) {
  if (encoding.originals != Originals::none || encoding.metric == Metric::cosine) return;
  for (std::size_t row = 0; row < vectors.size() / encoding.dim; ++row) {
    const double length = compute_length(vectors.subspan(row * encoding.dim, encoding.dim));
    if (is_representable(encoding.metric, scale, length)) continue;
    throw Error(
        row,
        std::format("the vector has length {:.3g}, but with originals \"none\" the float range "
                    "of this index holds only lengths from {:.3g} to {:.3g}, and 0. Rescale "
                    "the vector; or rebuild, which fits the range to the rows stored then; or "
                    "rebuild with originals \"fp16\" or \"fp32\", which hold any length",
                    length, get_min_norm(encoding.metric) / scale, Codebook::max_norm / scale));
  }
}

void check_vector_lengths(const Codebook& codebook, std::span<const float> vectors) {
  const Encoding& encoding = codebook.get_encoding();
  check_vector_lengths(encoding,
                       codebook.size() > 0 ? codebook.get_scale() : choose_scale(encoding, vectors),
                       vectors);
}

}  // namespace bitsieve
