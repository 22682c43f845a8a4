#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>

#include "engine/base/progress_phase.hpp"
#include "engine/base/thread_pool.hpp"

namespace bitsieve {

/// The ProgressPhase of the query call that this thread is executing, which inner loops reach
/// through `poll`. Only the outermost object on a thread reports, so the queries of a batch report
/// the progress of the batch.
class QueryProgress {
 public:
  QueryProgress(const char* phase_name, std::size_t total_count);
  QueryProgress(const QueryProgress&) = delete;
  QueryProgress& operator=(const QueryProgress&) = delete;
  ~QueryProgress();

  /// Sets the count of completed items, and polls.
  void report(std::size_t completed_count);

  /// Like `pool.for_each`, but the calling thread reports until the last task has finished, and
  /// an exception on any thread stops the tasks of the others at their next `poll`. Each task
  /// adds `items_per_task` to the count of completed items.
  void run_tasks(ThreadPool& pool, std::size_t task_count, std::size_t items_per_task,
                 const ThreadPool::Body& body);

  /// A cancellation point: it may call the thread's Monitor, and throws if the call is cancelled.
  /// It does nothing on a thread that is not executing a query call.
  static void poll();

  /// Returns the number of nested Monitor callbacks that `poll` is executing on this thread.
  static std::size_t get_callback_depth();

 private:
  ProgressPhase phase_;
  std::size_t total_count_;
  std::atomic<std::size_t> completed_count_{0};
};

/// Polls once per `period` calls of `tick`, which amortizes the cost of reading the clock.
class PollCounter {
 public:
  /// The default suits iterations that read one row, possibly from disk.
  explicit PollCounter(std::size_t period = 128) : period_(period), remaining_ticks_(period) {}

  void tick() {
    if (--remaining_ticks_ != 0) [[likely]]
      return;
    remaining_ticks_ = period_;
    QueryProgress::poll();
  }

 private:
  std::size_t period_;
  std::size_t remaining_ticks_;
};

/// `std::sort` that polls if `items` is large. If it throws, the contents are unspecified.
template <typename Range, typename Less = std::less<>>
void sort_cancellably(Range& items, Less less = {}) {
  constexpr std::size_t min_polled_size = std::size_t{1} << 18;
  if (items.size() < min_polled_size) return std::sort(items.begin(), items.end(), less);
  PollCounter counter(min_polled_size);
  std::sort(items.begin(), items.end(), [&](const auto& a, const auto& b) {
    counter.tick();
    return less(a, b);
  });
}

}  // namespace bitsieve
