#include "engine/quantize/centroid_support.hpp"

#include <algorithm>
#include <utility>

namespace bitsieve {
namespace {

// The relative distance is the squared distance from a centroid to a mean of live rows, divided by
// the variance of those rows. The mean of k other rows of the same distribution has an expected
// relative distance of 1 / k.
constexpr double max_relative_distance = 0.2;
/// Allows for the quantization error of rescore vectors, when the centroid is the mean of exactly
/// these rows.
constexpr double max_exact_relative_distance = 1e-3;

constexpr std::size_t min_subset_rows = 8;
constexpr std::size_t min_first_centroid_rows = 32;

/// The maximum squared distance to the nearest live row, in squared radii of the fitted cluster.
constexpr double max_nearest_distance_ratio = 4;
/// A margin for the rounding error in the squared length of a unit vector.
constexpr double unit_length_error = 1e-6;

/// Returns whether the relative distance of `center` from the mean of `points` is at most
/// `tolerance`. If `is_sample`, `tolerance` is increased by the sampling error of that mean.
bool is_near_mean(std::span<const float> center, PointSpan points, double tolerance,
                  bool is_sample) {
  if (points.size() < 2) return false;
  const auto count = static_cast<double>(points.size());
  const auto mean = compute_mean(points, center.size());
  const double variance = compute_mean_squared_distance(points, mean) * count / (count - 1);
  return get_kernels().compute_squared_distance(mean.data(), center.data(), center.size()) <=
         variance * (tolerance + (is_sample ? 1 / count : 0));
}

}  // namespace

AlignedVector<float> compute_mean(PointSpan points, std::size_t padded_dim) {
  std::vector<double> sums(padded_dim);
  for (const float* point : points) {
    for (std::size_t i = 0; i < padded_dim; ++i) sums[i] += point[i];
  }
  AlignedVector<float> mean(padded_dim);
  for (std::size_t i = 0; i < padded_dim; ++i) {
    mean[i] = static_cast<float>(sums[i] / static_cast<double>(points.size()));
  }
  return mean;
}

double compute_mean_squared_distance(PointSpan points, std::span<const float> center) {
  double sum = 0;
  for (const float* point : points) {
    sum += get_kernels().compute_squared_distance(point, center.data(), center.size());
  }
  return points.empty() ? 0 : sum / static_cast<double>(points.size());
}

bool is_centroid_supported(const Codebook& codebook, std::size_t centroid, PointSpan points) {
  if (points.empty()) return false;
  const std::span center(codebook.get_centroid(centroid), codebook.get_padded_dim());
  std::vector<std::pair<float, const float*>> points_by_distance;
  for (const float* point : points) {
    points_by_distance.emplace_back(
        get_kernels().compute_squared_distance(point, center.data(), center.size()), point);
  }
  std::ranges::stable_sort(points_by_distance, {}, [](const auto& entry) { return entry.first; });
  if (std::ranges::equal(center, std::span(points_by_distance[0].second, center.size())))
    return true;
  if (is_near_mean(center, points, max_exact_relative_distance, false)) return true;
  if (codebook.is_provisional(centroid)) return false;

  if (codebook.get_metric() != Metric::l2) {
    // For the mean m of unit vectors, 1 - |m|^2 is their mean squared distance from m.
    const double squared_length =
        get_kernels().compute_exact_sums(center.data(), center.data(), center.size()).product;
    const double squared_radius = std::max(1 - squared_length, 0.0) + unit_length_error;
    if (points_by_distance[0].first > max_nearest_distance_ratio * squared_radius) return false;
  }
  // A nonzero centroid 0 is the mean of a first batch of unknown size, possibly 1.
  if (centroid == 0) {
    return points.size() >= min_first_centroid_rows &&
           is_near_mean(center, points, max_relative_distance, true);
  }
  // Unrelated rows are also assigned to the centroid of a tight cluster, so test subsets of the
  // nearest rows.
  std::vector<const float*> nearest_points;
  for (std::size_t count = min_subset_rows; nearest_points.size() < points.size(); count *= 2) {
    while (nearest_points.size() < std::min(count, points.size())) {
      nearest_points.push_back(points_by_distance[nearest_points.size()].second);
    }
    if (is_near_mean(center, nearest_points, max_relative_distance, true)) return true;
  }
  return false;
}

}  // namespace bitsieve
