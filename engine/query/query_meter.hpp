#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "bitsieve/hits.hpp"
#include "bitsieve/reports.hpp"
#include "engine/base/process.hpp"

namespace bitsieve {

/// Accumulates the statistics of a handle's queries. It is thread-safe and lock-free.
class QueryMeter {
 public:
  /// The page fault counts at the start of a query. Reading them is a system call, so they are set
  /// only for a sample of the queries.
  using StartFaults = std::optional<PageFaults>;

  StartFaults start_query() const;
  void record_query(const StartFaults& start_faults, const SearchStats& stats,
                    std::size_t hit_count);
  QueryStats get_totals() const;

 private:
  using Counter = std::atomic<std::uint64_t>;

  /// Bucket i counts the latencies near 2^(i / 8) microseconds.
  std::array<Counter, 256> latency_histogram_{};
  Counter query_count_{0};
  Counter hit_count_{0};
  Counter promoted_count_{0};
  Counter sampled_query_count_{0};
  Counter major_faults_{0};
  Counter minor_faults_{0};
};

}  // namespace bitsieve
