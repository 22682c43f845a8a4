#include "engine/query/query_progress.hpp"

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

namespace bitsieve {
namespace {

/// The interval between polls while the calling thread waits for the pool's workers.
constexpr std::chrono::milliseconds idle_poll_interval(20);

struct PollContext {
  /// The outermost QueryProgress on this thread.
  const QueryProgress* progress = nullptr;
  /// Points to a flag that is set once any task has thrown. It is null outside `run_tasks`.
  const std::atomic<bool>* is_cancelled = nullptr;
  std::size_t callback_depth = 0;
};

thread_local PollContext poll_context;

/// Replaces `poll_context` until the end of the scope.
class ScopedPollContext {
 public:
  explicit ScopedPollContext(PollContext context)
      : saved_context_(std::exchange(poll_context, context)) {}
  ScopedPollContext(const ScopedPollContext&) = delete;
  ScopedPollContext& operator=(const ScopedPollContext&) = delete;
  ~ScopedPollContext() { poll_context = saved_context_; }

 private:
  PollContext saved_context_;
};

}  // namespace

QueryProgress::QueryProgress(const char* phase_name, std::size_t total_count)
    : phase_(phase_name, total_count), total_count_(total_count) {
  if (poll_context.progress == nullptr) poll_context.progress = this;
}

QueryProgress::~QueryProgress() {
  if (poll_context.progress == this) poll_context.progress = nullptr;
}

void QueryProgress::report(std::size_t completed_count) {
  completed_count_ = completed_count;
  poll();
}

void QueryProgress::poll() {
  const PollContext context = poll_context;
  if (context.is_cancelled != nullptr && *context.is_cancelled) throw CancelledError();
  if (context.progress == nullptr) return;
  const ScopedPollContext callback_context({.callback_depth = context.callback_depth + 1});
  const std::size_t completed_count = context.progress->completed_count_;
  const std::size_t total_count = context.progress->total_count_;
  context.progress->phase_.report(total_count == 0 ? completed_count
                                                   : std::min(completed_count, total_count));
}

std::size_t QueryProgress::get_callback_depth() { return poll_context.callback_depth; }

void QueryProgress::run_tasks(ThreadPool& pool, std::size_t task_count, std::size_t items_per_task,
                              const ThreadPool::Body& body) {
  std::atomic<std::size_t> next_task{0};
  std::atomic<bool> is_cancelled{false};
  std::atomic<bool> has_caller_started{false};
  std::mutex mutex;
  std::condition_variable all_finished;
  std::size_t finished_count = 0;
  std::exception_ptr first_error;

  const auto execute_tasks = [&](std::size_t worker) {
    std::size_t executed_count = 0;
    for (std::size_t task = next_task++; task < task_count; task = next_task++) {
      poll();
      body(task, worker);
      if (items_per_task != 0) completed_count_ += items_per_task;
      ++executed_count;
    }
    std::unique_lock lock(mutex);
    finished_count += executed_count;
    const auto is_finished = [&] { return finished_count == task_count; };
    if (is_finished()) return all_finished.notify_one();
    while (worker == 0 && !all_finished.wait_for(lock, idle_poll_interval, is_finished)) {
      lock.unlock();
      poll();
      lock.lock();
    }
  };

  // The pool gets one item for each thread. A worker keeps its item until the calling thread has
  // one too, because only the calling thread can report.
  pool.for_each(task_count <= 1 ? 1 : pool.size(), [&](std::size_t, std::size_t worker) {
    if (worker == 0) {
      has_caller_started = true;
      has_caller_started.notify_all();
    }
    const ScopedPollContext task_context(
        {poll_context.progress, &is_cancelled, poll_context.callback_depth});
    try {
      execute_tasks(worker);
    } catch (...) {
      if (!is_cancelled.exchange(true)) first_error = std::current_exception();
    }
    has_caller_started.wait(false);
  });
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace bitsieve
