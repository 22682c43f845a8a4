#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "bitsieve/hits.hpp"
#include "engine/quantize/estimator.hpp"
#include "engine/query/code_error_model.hpp"
#include "engine/store/row_table.hpp"

namespace bitsieve {

/// A row with its exact score.
struct Match {
  double score;
  Location location;
};

/// Returns the exact score of `row` for `query`, whose Euclidean norm is `query_length`.
double compute_exact_score(Metric metric, std::span<const float> query, double query_length,
                           const float* row);

inline bool is_better_score(Metric metric, double a, double b) {
  return metric == Metric::l2 ? a < b : a > b;
}

/// Adds the duration of its scope to `stage.time_us`.
class StageTimer {
 public:
  explicit StageTimer(StageStats& stage) : stage_(stage) {}
  StageTimer(const StageTimer&) = delete;
  StageTimer& operator=(const StageTimer&) = delete;
  ~StageTimer() { stage_.time_us += get_elapsed_us(); }

  double get_elapsed_us() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  StageStats& stage_;
  Clock::time_point start_ = Clock::now();
};

/// Reduces candidates to the k best rows: first with the rescore vectors, then with the originals.
/// Error bounds, not fixed counts, determine how many of each are read.
class Rescorer {
 public:
  struct Request {
    std::span<const float> query;
    std::size_t k;
    /// Excludes rows whose score is worse than this.
    std::optional<double> threshold;
    /// The width of the rescore vectors' error bounds, in standard deviations.
    float deviations;
  };

  /// `estimator` must already be set to the query. The arguments must outlive the search.
  void start(const RowTable& rows, Estimator& estimator, const Request& request,
             SearchStats& stats);

  std::span<const float> get_query() const { return request_.query; }
  std::size_t get_k() const { return request_.k; }
  Estimator& get_estimator() { return *estimator_; }

  /// Returns the distance above which a row cannot be among the k best.
  float get_distance_limit() const { return distance_limit_; }

  /// Rescores those of `candidates` whose lower bound is within the distance limit, and updates
  /// `error_model` with their errors. It reads the fewest rows if the nearest are first.
  void add(std::span<const RowCandidate> candidates, CodeErrorModel& error_model);

  /// Adds one row, regardless of its code's estimate. Returns the bounds of its distance.
  Interval add(Location location, const RescoreVector& row) {
    ++stats_->rescore.rows;
    const Interval distance = estimator_->bound_rescore_distance(row, request_.deviations);
    if (distance.lower <= distance_limit_) add_rerank_candidate(location, distance);
    return distance;
  }

  /// Adds one row whose `distance` bounds were computed from its original.
  void add(Location location, Interval distance) {
    ++stats_->originals.rows;
    if (distance.lower <= distance_limit_) add_rerank_candidate(location, distance);
  }

  /// Replaces `matches` with the best rows, best first.
  void finish(std::vector<Match>& matches);

  /// Returns the score that a hit for the row at `location` would have.
  double compute_score(Location location);

  /// The lower bounds of a rescored candidate's distance, from its code and from its rescore
  /// vector.
  struct TierEstimates {
    float code_distance;
    float rescore_distance;
    Location location;
  };
  /// Returns the `count` candidates with the smallest estimates in the field `tier`.
  std::vector<Location> get_top_candidates(float TierEstimates::* tier, std::size_t count);

 private:
  /// A row whose exact score may be needed, with the lower bound of its distance.
  struct RerankCandidate {
    float lower;
    Location location;
  };

  /// A candidate whose rescore vector is being prefetched.
  struct PlannedRead {
    const RowCandidate* candidate;
    Location location;
    const std::byte* bytes;
  };

  void read_rescore_vectors(std::span<const RowCandidate> candidates, CodeErrorModel& error_model);
  void add_rerank_candidate(Location location, Interval distance);
  Bytes get_rescore_bytes(Location location) const;
  Bytes get_original_bytes(Location location) const;
  void score_rerank_candidates();
  bool ranks_before(const Match& a, const Match& b) const;
  std::span<const TierEstimates> select_top_candidates(float TierEstimates::* tier,
                                                       std::size_t count);
  /// See `SearchStats::promoted`.
  std::size_t count_promoted(std::span<const Match> best_matches);

  const RowTable* rows_ = nullptr;
  Estimator* estimator_ = nullptr;
  Request request_{};
  SearchStats* stats_ = nullptr;

  float distance_limit_ = 0;
  /// A max-heap of the k smallest upper bounds.
  std::vector<float> upper_bounds_;
  std::vector<RerankCandidate> rerank_candidates_;
  std::vector<Location> locations_;
  std::vector<PlannedRead> planned_reads_;
  /// A heap of the best rows whose exact scores are known, with the worst at the front.
  std::vector<Match> best_matches_;
  std::vector<TierEstimates> tier_estimates_;
  std::vector<std::byte> cached_row_buffer_;
  std::vector<float> original_buffer_;

  // Whether the last reads of a tier blocked on the disk. `Advice::will_need` makes disk reads
  // concurrent, but costs a system call per row, so it is skipped while the rows are in memory.
  bool is_rescore_tier_cold_ = false;
  bool is_originals_tier_cold_ = false;
};

}  // namespace bitsieve
