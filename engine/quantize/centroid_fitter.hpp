#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "engine/base/pages.hpp"
#include "engine/quantize/codebook.hpp"

namespace bitsieve {

/// Runs k-means on a window of recently written rows, and adds to the codebook the centroids
/// that reduce their cost: the squared distance from a row to its centroid. There is no training
/// phase; one row is enough to start.
class CentroidFitter {
 public:
  /// A vector in the index space, the norm that `Codebook::project` returned, and its centroid
  /// index.
  struct Row {
    const float* projected;
    float norm;
    std::uint32_t centroid;
  };

  explicit CentroidFitter(Codebook& codebook);

  /// Returns the maximum number of vectors per call to `assign_centroids`.
  std::size_t get_capacity() const { return capacity_; }

  /// Projects `vectors` and assigns each to its nearest centroid. The result is valid until the
  /// next call. `tags` has one value for each vector, by which `remove_rows` identifies it.
  std::span<const Row> assign_centroids(std::span<const float* const> vectors,
                                        std::span<const std::uint32_t> tags);

  /// Removes the rows with these `tags` from the window, so that no later centroid is fitted to
  /// them.
  void remove_rows(std::vector<std::uint32_t> tags);

  /// Returns the nearest centroid to `point`, which is in the index space.
  std::uint32_t find_nearest_centroid(const float* point);

  /// Returns the new centroid's index, or `nullopt` if the codebook is full. `squared_radius` is
  /// the mean cost of the cluster's rows.
  std::optional<std::uint32_t> add_centroid(std::span<const float> values, double squared_radius);

 private:
  struct Cluster {
    AlignedVector<float> mean;
    std::vector<std::size_t> members;
  };

  float compute_cost(std::size_t row, const float* center) const;
  void reassign_if_nearer(std::size_t row, std::uint32_t centroid);
  void update_candidates();
  /// Appends the origin if `point` is nearer to it than the squared distance `cost`. Returns
  /// whether it did.
  bool append_origin_if_nearer(const float* point, float cost);
  void append_origin();
  void fit_first_centroid();
  std::vector<std::size_t> find_distinct_rows(double squared_radius) const;
  void fit_centroids();
  std::vector<Cluster> seed_clusters();
  /// Runs one Lloyd iteration. If `should_compare_existing`, a row joins a cluster only if that is
  /// nearer than its current centroid.
  void refine_clusters(std::vector<Cluster>& clusters, bool should_compare_existing) const;
  void update_mean(Cluster& cluster) const;
  /// Adds the cluster's mean if that reduces its members' cost by more than the fraction
  /// `min_gain`. Returns whether it did.
  bool add_if_better(const Cluster& cluster, double min_gain);

  Codebook& codebook_;
  std::size_t capacity_;
  std::mt19937_64 random_;

  /// The centroids that rows may be assigned to: all except excluded ones and duplicates of the
  /// origin.
  std::vector<std::uint32_t> candidates_;
  /// The index of the candidate that is the zero vector, if there is one.
  std::optional<std::uint32_t> origin_;
  /// The codebook's exclusion count when `candidates_` was computed.
  std::optional<std::size_t> exclusion_count_;

  // The window of recent rows. `rows_` points into `values_`.
  Mapping values_;
  std::vector<Row> rows_;
  std::vector<std::uint32_t> tags_;
  /// Each row's squared distance to its centroid.
  std::vector<float> costs_;
  /// The window size at which k-means runs next.
  std::size_t next_fit_rows_;
};

}  // namespace bitsieve
