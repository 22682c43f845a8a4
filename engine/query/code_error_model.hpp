#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/row_id.hpp"

namespace bitsieve {

/// A row whose code has been scored.
struct RowCandidate {
  /// The code's estimate, less `CodeErrorModel::get_margin` times `deviation`.
  float distance;
  /// `Estimator::compute_code_deviation`, or 0 if the bound must not be adjusted.
  float deviation;
  RowId row_id;

  bool operator<(const RowCandidate& other) const { return distance < other.distance; }
};

/// Learns how large the errors of codes are for one query, from the rows that it rescores.
///
/// The error of a noise-shaped code depends on the query's direction: it is below the nominal
/// deviation for a query that resembles the rows, and above it for one that does not. The nearest
/// candidates tend to have large errors, so the estimate is conservative.
class CodeErrorModel {
 public:
  /// `margin` is the width of the lower bounds, in standard deviations.
  explicit CodeErrorModel(float margin = 0) : margin_(margin) {}

  float get_margin() const { return margin_; }
  /// Returns the margin, in nominal deviations, that the observed errors require.
  float get_adjusted_margin() const { return margin_ * ratio_; }

  float compute_lower_bound(const RowCandidate& candidate) const {
    return candidate.distance + (margin_ - get_adjusted_margin()) * candidate.deviation;
  }

  /// Records that `candidate` has the rescored `distance`.
  void observe(const RowCandidate& candidate, float distance) {
    const float error = (distance - candidate.distance) / candidate.deviation - margin_;
    // Copies of one vector have one error, and are adjacent. A zero deviation or an unbounded
    // distance gives no finite error.
    if (std::exchange(last_error_, error) == error || !std::isfinite(error)) return;
    squared_error_sum_ += std::min(error * error, max_error * max_error);
    ratio_ = std::max(min_ratio, std::sqrt(squared_error_sum_ / ++weight_));
  }

 private:
  /// The ratio for a random direction, which counts as `prior_weight` observations.
  static constexpr float prior_ratio = 1.1F;
  static constexpr float prior_weight = 5;
  /// Near-duplicates have correlated errors, which could suggest any ratio.
  static constexpr float min_ratio = 0.65F;
  static constexpr float max_error = 6;

  float margin_;
  float ratio_ = prior_ratio;
  float weight_ = prior_weight;
  float squared_error_sum_ = prior_weight * prior_ratio * prior_ratio;
  float last_error_ = 0;
};

}  // namespace bitsieve
