#pragma once

#include <functional>
#include <set>

#include "engine/base/thread_pool.hpp"
#include "engine/query/searcher.hpp"

namespace bitsieve {

/// The sample queries of a calibration, with their ground truth.
class CalibrationSample {
 public:
  struct SampleQuery {
    Query query;
    /// The scores of the true nearest neighbours, best first, for the largest k that uses this
    /// query.
    std::vector<double> ground_truth{};
    /// The number of leading entries of `ground_truth` that are near-duplicates of the query.
    std::size_t near_duplicate_count = 0;
    /// The largest distance to the `max_near_duplicates + 1` nearest neighbours: 1 minus the score
    /// under cosine, and otherwise the squared Euclidean distance.
    double duplicate_radius = 0;
    /// Whether `duplicate_radius` is far below that of most queries. Such a query is not measured.
    bool is_in_duplicate_cluster = false;
    /// The maximum ratio of a neighbour's squared distance in the index space to its true value.
    double max_distortion = 0;
  };

  /// `check_cancelled` is called before each task, and may throw.
  CalibrationSample(const Snapshot& snapshot, const std::set<std::size_t>& k_values,
                    ThreadPool& pool, const std::function<void()>& check_cancelled);
  CalibrationSample(const CalibrationSample&) = delete;
  CalibrationSample& operator=(const CalibrationSample&) = delete;

  /// Returns the queries that measure recall at `k`. A larger `k` has a lower variance per query,
  /// so it uses fewer queries.
  std::span<const SampleQuery> get_queries_for_k(std::size_t k) const;

  /// See `Calibration::max_distortion`.
  float compute_max_distortion() const;

 private:
  void select_queries();
  void compute_ground_truth(std::span<SampleQuery> batch, std::span<Searcher> searchers) const;
  void set_ground_truth(SampleQuery& sample_query, std::span<const Match> neighbours) const;
  void count_near_duplicates(SampleQuery& sample_query, std::span<const Match> neighbours) const;
  void measure_distortion(SampleQuery& sample_query, std::span<const Match> neighbours) const;
  void mark_duplicate_clusters();

  const Snapshot& snapshot_;
  Selection all_rows_;
  std::vector<float> vectors_;
  std::vector<SampleQuery> sample_queries_;
};

}  // namespace bitsieve
