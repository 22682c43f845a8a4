#include "engine/query/query_meter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace bitsieve {
namespace {

constexpr double buckets_per_doubling = 8;
/// Page faults are counted for one query in this many.
constexpr std::uint64_t queries_per_sample = 16;

double divide_or_zero(std::uint64_t numerator, std::uint64_t denominator) {
  return denominator == 0 ? 0 : static_cast<double>(numerator) / static_cast<double>(denominator);
}

}  // namespace

QueryMeter::StartFaults QueryMeter::start_query() const {
  return query_count_ % queries_per_sample == 0 ? StartFaults(get_page_faults()) : std::nullopt;
}

void QueryMeter::record_query(const StartFaults& start_faults, const SearchStats& stats,
                              std::size_t hit_count) {
  const double time_us =
      stats.filter.time_us + stats.codes.time_us + stats.rescore.time_us + stats.originals.time_us;
  const auto bucket = std::lround(buckets_per_doubling * std::log2(std::max(time_us, 1.0)));
  ++latency_histogram_[std::min<std::size_t>(bucket, latency_histogram_.size() - 1)];
  ++query_count_;
  hit_count_ += hit_count;
  promoted_count_ += stats.promoted;
  if (!start_faults) return;
  const PageFaults end_faults = get_page_faults();
  ++sampled_query_count_;
  major_faults_ += end_faults.major - start_faults->major;
  minor_faults_ += end_faults.minor - start_faults->minor;
}

QueryStats QueryMeter::get_totals() const {
  std::vector<std::uint64_t> cumulative_counts(latency_histogram_.begin(),
                                               latency_histogram_.end());
  std::partial_sum(cumulative_counts.begin(), cumulative_counts.end(), cumulative_counts.begin());
  const std::uint64_t count = cumulative_counts.back();
  const auto compute_percentile = [&](std::uint64_t percent) {
    const auto bucket = std::lower_bound(cumulative_counts.begin(), cumulative_counts.end(),
                                         (count * percent + 99) / 100);
    return count == 0 ? 0
                      : std::exp2(static_cast<double>(bucket - cumulative_counts.begin()) /
                                  buckets_per_doubling);
  };
  return {count,
          compute_percentile(50),
          compute_percentile(95),
          compute_percentile(99),
          divide_or_zero(major_faults_, sampled_query_count_),
          divide_or_zero(minor_faults_, sampled_query_count_),
          divide_or_zero(promoted_count_, hit_count_)};
}

}  // namespace bitsieve
