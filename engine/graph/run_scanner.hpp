#pragma once

#include <span>
#include <vector>

#include "engine/graph/distance_selection.hpp"
#include "engine/graph/node_id.hpp"
#include "engine/quantize/estimator.hpp"

namespace bitsieve {

/// Scores ranges of an array of codes in whole runs, each of which starts at a multiple of
/// `codes_per_run`. Buffers are reused between scans.
class RunScanner {
 public:
  /// Selects the runs that overlap the ascending `ranges` and end at or before `limit`.
  /// `get_code(index)` returns the address of a code.
  template <typename GetCode>
  void select_runs(std::span<const IndexRange> ranges, std::size_t limit, GetCode get_code) {
    std::size_t max_run_count = 0;
    for (const IndexRange range : ranges) max_run_count += range.size() / codes_per_run + 2;
    if (runs_.size() < max_run_count) {
      runs_.resize(max_run_count);
      first_indexes_.resize(max_run_count);
    }
    std::size_t run_count = 0;
    std::size_t first = 0;
    for (const IndexRange range : ranges) {
      first = std::max<std::size_t>(first, range.first / codes_per_run * codes_per_run);
      for (const std::size_t last =
               std::min<std::size_t>(range.last, limit / codes_per_run * codes_per_run);
           first < last; first += codes_per_run, ++run_count) {
        runs_[run_count] = get_code(first);
        first_indexes_[run_count] = static_cast<std::uint32_t>(first);
      }
    }
    run_count_ = run_count;
  }

  /// Returns the distance to each code of the selected runs, padded for `for_each_below`.
  std::span<const float> score(Estimator& estimator) {
    const auto distances = reserve_distances(distances_, run_count_ * codes_per_run);
    estimator.estimate_runs(std::span(runs_).first(run_count_), distances.data());
    return distances;
  }

  /// Returns the index in the array of the code at `position` in the result of `score`.
  std::size_t get_index(std::size_t position) const {
    return first_indexes_[position / codes_per_run] + position % codes_per_run;
  }
  /// Returns the index of the first code of each selected run.
  std::span<const std::uint32_t> get_run_indexes() const {
    return std::span(first_indexes_).first(run_count_);
  }

 private:
  std::vector<const std::byte*> runs_;
  std::vector<std::uint32_t> first_indexes_;
  std::size_t run_count_ = 0;
  std::vector<float> distances_;
};

}  // namespace bitsieve
