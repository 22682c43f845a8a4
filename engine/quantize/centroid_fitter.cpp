#include "engine/quantize/centroid_fitter.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/base/errors.hpp"
#include "engine/quantize/centroid_support.hpp"

namespace bitsieve {
namespace {

/// The window of recent rows is limited in rows and in floats (8 MiB).
constexpr std::size_t max_window_rows = 1024;
constexpr std::size_t max_window_floats = std::size_t{2} << 20;
/// The minimum size of a cluster whose mean becomes a centroid.
constexpr std::size_t min_cluster_size = 8;
/// The rows required for the first k-means run, and for each seed of a run.
constexpr std::size_t first_fit_rows = 4 * min_cluster_size;
constexpr std::size_t max_seed_count = 8;

// Every centroid adds time to each query and write. So a cluster is accepted for a small relative
// cost reduction (`min_broad_gain`) only up to `max_broad_centroids`; the remaining indices are
// reserved for tight clusters that the existing centroids fit poorly (`min_tight_gain`).
constexpr std::size_t max_broad_centroids = 24;
constexpr double min_broad_gain = 0.03;
constexpr double min_tight_gain = 0.4;

/// The maximum squared distance from a centroid to its anchor, in squared cluster radii.
constexpr double max_anchor_cost = 25;

/// The mean of a small first batch becomes a centroid if it divides the cost by this factor.
constexpr float first_centroid_cost_ratio = 4;

/// Rows are near-duplicates if their squared distance is below this fraction of the squared radius.
constexpr double near_duplicate_cost = 0.25;
/// A row is a near-duplicate of its centroid if its cost in every new cluster is this many times
/// higher.
constexpr float near_duplicate_cost_ratio = 10;
/// Near-duplicate detection is disabled below this dimension, where unrelated rows are often as
/// close.
constexpr std::size_t min_near_duplicate_dim = 16;

}  // namespace

CentroidFitter::CentroidFitter(Codebook& codebook)
    : codebook_(codebook),
      capacity_(std::min(max_window_rows, max_window_floats / codebook.get_padded_dim())),
      values_(allocate_pages(capacity_ * codebook.get_padded_dim() * sizeof(float))),
      next_fit_rows_(first_fit_rows) {}

float CentroidFitter::compute_cost(std::size_t row, const float* center) const {
  return get_kernels().compute_squared_distance(rows_[row].projected, center,
                                                codebook_.get_padded_dim());
}

void CentroidFitter::reassign_if_nearer(std::size_t row, std::uint32_t centroid) {
  if (const float cost = compute_cost(row, codebook_.get_centroid(centroid)); cost < costs_[row]) {
    costs_[row] = cost;
    rows_[row].centroid = centroid;
  }
}

void CentroidFitter::update_candidates() {
  const std::size_t exclusion_count = codebook_.get_exclusion_count();
  if (std::exchange(exclusion_count_, exclusion_count) == exclusion_count) return;
  candidates_.clear();
  origin_.reset();
  for (std::uint32_t index = 0; index < codebook_.size(); ++index) {
    if (codebook_.is_excluded(index) || (codebook_.is_zero(index) && origin_)) continue;
    if (codebook_.is_zero(index)) origin_ = index;
    candidates_.push_back(index);
  }
  std::ranges::fill(costs_, std::numeric_limits<float>::infinity());
  if (candidates_.empty()) append_origin();
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    for (const std::uint32_t centroid : candidates_) reassign_if_nearer(row, centroid);
  }
}

void CentroidFitter::append_origin() {
  const auto index = static_cast<std::uint32_t>(codebook_.size());
  if (index == max_centroids) {
    throw_invalid_argument("the codebook has no usable centroid: rebuild the database");
  }
  codebook_.append_centroid(AlignedVector<float>(codebook_.get_padded_dim()), index);
  origin_ = index;
  candidates_.push_back(index);
  for (std::size_t row = 0; row < rows_.size(); ++row) reassign_if_nearer(row, index);
}

// With the origin as a candidate, no residual is longer than its row, regardless of the other rows.
bool CentroidFitter::append_origin_if_nearer(const float* point, float cost) {
  if (origin_ || codebook_.size() == max_centroids ||
      cost <= get_kernels().dot(point, point, codebook_.get_padded_dim())) {
    return false;
  }
  append_origin();
  return true;
}

std::uint32_t CentroidFitter::find_nearest_centroid(const float* point) {
  update_candidates();
  std::pair nearest{std::numeric_limits<float>::infinity(), candidates_[0]};
  for (const std::uint32_t centroid : candidates_) {
    const float cost = get_kernels().compute_squared_distance(
        point, codebook_.get_centroid(centroid), codebook_.get_padded_dim());
    nearest = std::min(nearest, {cost, centroid});
  }
  return append_origin_if_nearer(point, nearest.first) ? candidates_.back() : nearest.second;
}

void CentroidFitter::remove_rows(std::vector<std::uint32_t> tags) {
  std::ranges::sort(tags);
  const std::size_t padded_dim = codebook_.get_padded_dim();
  for (std::size_t row = rows_.size(); row-- > 0;) {
    if (!std::ranges::binary_search(tags, tags_[row])) continue;
    if (row + 1 < rows_.size()) {
      float* projected = reinterpret_cast<float*>(values_.bytes.data()) + row * padded_dim;
      std::copy_n(rows_.back().projected, padded_dim, projected);
      rows_[row] = {projected, rows_.back().norm, rows_.back().centroid};
      costs_[row] = costs_.back();
      tags_[row] = tags_.back();
    }
    rows_.pop_back();
    costs_.pop_back();
    tags_.pop_back();
    // Keep the number of writes until the next fit, unless too few rows would remain.
    next_fit_rows_ = std::max(first_fit_rows, next_fit_rows_ - 1);
  }
}

std::vector<std::size_t> CentroidFitter::find_distinct_rows(double squared_radius) const {
  // The random rotation spreads a distance evenly over the dimensions, so the first `group_dims` of
  // them reject most pairs.
  const std::size_t padded_dim = codebook_.get_padded_dim();
  const double limit = near_duplicate_cost * squared_radius;
  const double prefix_limit = 2 * limit * group_dims / static_cast<double>(padded_dim);
  std::vector<std::size_t> distinct_rows;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    const auto is_near_duplicate = [&](std::size_t other) {
      return get_kernels().compute_squared_distance(rows_[row].projected, rows_[other].projected,
                                                    group_dims) < prefix_limit &&
             compute_cost(row, rows_[other].projected) < limit;
    };
    if (std::ranges::none_of(distinct_rows, is_near_duplicate)) distinct_rows.push_back(row);
  }
  return distinct_rows;
}

// The mean of a few rows reveals their values, even after they are deleted, so it becomes a
// centroid only where precision may depend on it: a single row does not show whether the data is
// far from the origin.
void CentroidFitter::fit_first_centroid() {
  const bool is_new = codebook_.size() == 1;
  const bool is_small = rows_.size() < first_fit_rows;
  const double total_cost = std::accumulate(costs_.begin(), costs_.end(), 0.0);
  if (total_cost == 0 || !(is_new || is_small)) return;

  std::vector<const float*> points;
  for (const Row& row : rows_) points.push_back(row.projected);
  Cluster all_rows{compute_mean(points, codebook_.get_padded_dim()), {}};
  const auto count = static_cast<double>(rows_.size());
  const double squared_radius = compute_mean_squared_distance(points, all_rows.mean);
  if (is_small) {
    // The mean must divide the total cost by `first_centroid_cost_ratio`. Its leave-one-out cost is
    // `count * squared_radius * (count / (count - 1))^2`.
    const bool is_tight =
        count > 1 && first_centroid_cost_ratio * squared_radius * count * count * count <
                         total_cost * (count - 1) * (count - 1);
    const bool is_required = count == 1 || codebook_.get_encoding().originals == Originals::none;
    if (is_tight || (is_new && is_required)) add_centroid(all_rows.mean, squared_radius);
    return;
  }
  // Near-duplicates of one row would dominate the mean, so they count once.
  if (codebook_.get_encoding().index_dim >= min_near_duplicate_dim) {
    all_rows.members = find_distinct_rows(squared_radius);
    if (all_rows.members.size() >= min_cluster_size) update_mean(all_rows);
  }
  codebook_.append_centroid(AlignedVector<float>(codebook_.get_padded_dim()),
                            0);  // No provisional centroid.
  add_centroid(all_rows.mean, squared_radius);
}

std::span<const CentroidFitter::Row> CentroidFitter::assign_centroids(
    std::span<const float* const> vectors, std::span<const std::uint32_t> tags) {
  if (rows_.size() + vectors.size() > capacity_) {
    rows_.clear();
    costs_.clear();
    tags_.clear();
    next_fit_rows_ = capacity_ / 2;
  }
  update_candidates();
  const std::size_t padded_dim = codebook_.get_padded_dim();
  rows_.reserve(capacity_);
  costs_.reserve(capacity_);
  tags_.reserve(capacity_);
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    float* projected = reinterpret_cast<float*>(values_.bytes.data()) + rows_.size() * padded_dim;
    rows_.push_back({projected, codebook_.project({vectors[i], codebook_.get_dim()}, projected),
                     candidates_[0]});
    costs_.push_back(std::numeric_limits<float>::infinity());
    tags_.push_back(tags[i]);
    for (const std::uint32_t centroid : candidates_) reassign_if_nearer(rows_.size() - 1, centroid);
    append_origin_if_nearer(projected, costs_.back());
  }
  if (origin_ && candidates_.size() == 1) fit_first_centroid();
  if (rows_.size() >= next_fit_rows_) {
    fit_centroids();
    next_fit_rows_ = 2 * rows_.size();
  }
  return std::span(rows_).last(vectors.size());
}

void CentroidFitter::fit_centroids() {
  // Tight clusters: rows are compared with their existing centroid from the first iteration, so a
  // seed gains members only within a tight cluster.
  for (bool has_new_centroid = true; has_new_centroid;) {
    has_new_centroid = false;
    auto clusters = seed_clusters();
    for (int iteration = 0; iteration < 2; ++iteration) refine_clusters(clusters, true);
    for (const Cluster& cluster : clusters)
      has_new_centroid = add_if_better(cluster, min_tight_gain) || has_new_centroid;
  }
  // Broad clusters: three Lloyd iterations run before rows are compared with their existing
  // centroid.
  if (candidates_.size() > max_broad_centroids) return;
  auto clusters = seed_clusters();
  for (int iteration = 0; iteration < 5; ++iteration) refine_clusters(clusters, iteration >= 3);
  for (const Cluster& cluster : clusters) add_if_better(cluster, min_broad_gain);
}

// k-means++ seeding: a row's probability is proportional to its squared distance from the nearest
// centroid or earlier seed.
std::vector<CentroidFitter::Cluster> CentroidFitter::seed_clusters() {
  std::vector<Cluster> clusters;
  std::vector<double> weights(costs_.begin(), costs_.end());
  const std::size_t seed_count = std::min(max_seed_count, rows_.size() / first_fit_rows);
  while (clusters.size() < seed_count && std::accumulate(weights.begin(), weights.end(), 0.0) > 0) {
    const float* seed =
        rows_[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_)]
            .projected;
    clusters.push_back({{seed, seed + codebook_.get_padded_dim()}, {}});
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      weights[row] = std::min<double>(weights[row], compute_cost(row, seed));
    }
  }
  return clusters;
}

void CentroidFitter::refine_clusters(std::vector<Cluster>& clusters,
                                     bool should_compare_existing) const {
  for (Cluster& cluster : clusters) cluster.members.clear();
  // Near-duplicates that already have a centroid would bias the mean of a broad cluster.
  const bool should_skip_near_duplicates =
      codebook_.get_encoding().index_dim >= min_near_duplicate_dim;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    float min_cost = should_compare_existing       ? costs_[row]
                     : should_skip_near_duplicates ? costs_[row] * near_duplicate_cost_ratio
                                                   : std::numeric_limits<float>::infinity();
    Cluster* nearest = nullptr;
    for (Cluster& cluster : clusters) {
      if (const float cost = compute_cost(row, cluster.mean.data()); cost < min_cost) {
        min_cost = cost;
        nearest = &cluster;
      }
    }
    if (nearest != nullptr) nearest->members.push_back(row);
  }
  std::erase_if(clusters, [](const Cluster& cluster) { return cluster.members.size() < 2; });
  for (Cluster& cluster : clusters) update_mean(cluster);
}

void CentroidFitter::update_mean(Cluster& cluster) const {
  std::vector<const float*> points;
  for (const std::size_t row : cluster.members) points.push_back(rows_[row].projected);
  cluster.mean = compute_mean(points, codebook_.get_padded_dim());
}

bool CentroidFitter::add_if_better(const Cluster& cluster, double min_gain) {
  if (cluster.members.size() < min_cluster_size) return false;
  double old_cost = 0;
  double new_cost = 0;
  for (const std::size_t row : cluster.members) {
    old_cost += costs_[row];
    new_cost += compute_cost(row, cluster.mean.data());
  }
  // The cost to a mean is biased low for the rows that formed it. Convert it to the leave-one-out
  // cost.
  const auto member_count = static_cast<double>(cluster.members.size());
  new_cost *= member_count * member_count / ((member_count - 1) * (member_count - 1));
  if (new_cost >= old_cost * (1 - min_gain)) return false;
  return add_centroid(cluster.mean, new_cost / member_count).has_value();
}

std::optional<std::uint32_t> CentroidFitter::add_centroid(std::span<const float> values,
                                                          double squared_radius) {
  update_candidates();
  const std::uint32_t index = codebook_.find_free_index();
  // The last free index is reserved for the origin.
  if (index == codebook_.size() && index + (origin_ ? 0 : 1) >= max_centroids) return std::nullopt;
  // Erasing an anchor requires re-encoding all rows that depend on it, so a provisional centroid is
  // never an anchor for another centroid.
  const auto anchor = std::ranges::find_if(candidates_, [&](std::uint32_t other) {
    return codebook_.get_anchor(other) == other && !codebook_.is_provisional(other) &&
           get_kernels().compute_squared_distance(values.data(), codebook_.get_centroid(other),
                                                  values.size()) <=
               max_anchor_cost * squared_radius;
  });
  codebook_.set_centroid(index, values, anchor == candidates_.end() ? index : *anchor);
  candidates_.push_back(index);
  for (std::size_t row = 0; row < rows_.size(); ++row) reassign_if_nearer(row, index);
  return index;
}

}  // namespace bitsieve
