#include "engine/graph/code_clusterer.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "engine/base/page_vector.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_clusters_per_split = 16;
constexpr std::size_t sample_size_per_cluster = 128;
/// A seed is the mean of several items, because a single code is far from every other.
constexpr std::size_t items_per_seed = 3;
constexpr int lloyd_iteration_count = 4;
/// Items are assigned in batches that stay in the CPU cache for all centroids.
constexpr std::size_t items_per_assignment = 2048;

}  // namespace

CodeClusterer::CodeClusterer(const Codebook& codebook, CodeLocator locate_codes)
    : codebook_(codebook), locate_codes_(std::move(locate_codes)) {}

void CodeClusterer::compute_centroid(std::span<const NodeId> members, Centroid& centroid) {
  const Kernels& simd = get_kernels();
  const CodeLayout layout(codebook_.get_encoding());
  const std::size_t dim = codebook_.get_padded_dim();
  const float weight = 1 / static_cast<float>(members.size());
  codes_.resize(members.size());
  locate_codes_(members, codes_.data());
  centroid.point.assign(dim, 0);
  float* const point = centroid.point.data();
  std::array<std::uint32_t, max_centroids> member_counts{};
  centroid.norm = codebook_.get_metric() == Metric::dot ? 0 : 1;
  for (const std::byte* code : codes_) {
    const CodeFactors factors = layout.read_factors(code);
    simd.expand_signs(code, weight * get_row_scale(factors), point, point, dim);
    ++member_counts[get_centroid_index(factors)];
    if (codebook_.get_metric() == Metric::dot) centroid.norm += weight * layout.read_norm(code);
  }
  for (std::uint32_t index = 0; index < max_centroids; ++index) {
    if (member_counts[index] == 0) continue;
    simd.add_multiple(get_checked_centroid(codebook_, index),
                      weight * static_cast<float>(member_counts[index]), point, dim);
  }
  centroid.codebook_centroid =
      static_cast<std::uint32_t>(std::ranges::max_element(member_counts) - member_counts.begin());
}

std::span<const float> CodeClusterer::estimate_distances(const Centroid& centroid,
                                                         std::span<const NodeId> items) {
  estimator_.set_source_point(codebook_, centroid.point, centroid.norm);
  codes_.resize(items.size());
  distances_.resize(items.size());
  locate_codes_(items, codes_.data());
  estimator_.estimate_distances(codes_.data(), items.size(), items.size(), distances_.data());
  return distances_;
}

std::vector<std::size_t> CodeClusterer::group_by_nearest(std::span<NodeId> items,
                                                         std::span<const Centroid> centroids) {
  PageVector<std::uint8_t> labels(items.size());
  std::vector<float> min_distances;
  for (std::size_t first = 0; first < items.size(); first += items_per_assignment) {
    const auto batch = items.subspan(first, std::min(items_per_assignment, items.size() - first));
    min_distances.assign(batch.size(), std::numeric_limits<float>::infinity());
    for (std::size_t label = 0; label < centroids.size(); ++label) {
      const auto distances = estimate_distances(centroids[label], batch);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        const bool is_nearer = distances[i] < min_distances[i];
        labels[first + i] = is_nearer ? static_cast<std::uint8_t>(label) : labels[first + i];
        min_distances[i] = is_nearer ? distances[i] : min_distances[i];
      }
    }
  }
  std::vector<std::size_t> sizes(centroids.size());
  for (const std::uint8_t label : labels) ++sizes[label];
  std::vector<std::size_t> next_positions(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), next_positions.begin(), std::size_t{0});
  const PageVector<NodeId> ungrouped_items(items.begin(), items.end());
  for (std::size_t i = 0; i < items.size(); ++i)
    items[next_positions[labels[i]]++] = ungrouped_items[i];
  std::erase(sizes, 0);
  return sizes;
}

std::vector<std::size_t> CodeClusterer::split(std::span<NodeId> members, std::size_t target_size) {
  const std::size_t cluster_count = std::clamp<std::size_t>(
      (members.size() + target_size / 2) / target_size, 2, max_clusters_per_split);
  std::minstd_rand random(to_index(members[0]) + members.size());
  std::vector<NodeId> sample;
  std::ranges::sample(members, std::back_inserter(sample),
                      static_cast<std::ptrdiff_t>(cluster_count * sample_size_per_cluster), random);
  std::ranges::shuffle(sample, random);

  std::vector<Centroid> centroids;
  std::vector<std::size_t> sizes(cluster_count,
                                 std::min(items_per_seed, sample.size() / cluster_count));
  for (int iteration = 0;; ++iteration) {
    centroids.resize(sizes.size());
    for (std::size_t i = 0, first = 0; i < sizes.size(); first += sizes[i++])
      compute_centroid(std::span(sample).subspan(first, sizes[i]), centroids[i]);
    if (iteration == lloyd_iteration_count) break;
    sizes = group_by_nearest(sample, centroids);
  }
  sizes = group_by_nearest(members, centroids);
  // Copies of one vector cannot be separated, and splitting off a few outliers at a time would take
  // quadratic time. Such members are halved in their current order.
  if (std::ranges::max(sizes) > members.size() - members.size() / 8 - 1)
    return {members.size() / 2, members.size() - members.size() / 2};
  return sizes;
}

}  // namespace bitsieve
