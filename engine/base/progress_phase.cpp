#include "engine/base/progress_phase.hpp"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <utility>

#include "engine/base/process.hpp"
#include "engine/base/thread_pool.hpp"

namespace bitsieve {
namespace {

thread_local Monitor* current_monitor = nullptr;
thread_local unsigned callback_depth = 0;

}  // namespace

Monitor::Monitor(Callback callback, std::chrono::milliseconds interval, Coverage coverage)
    : callback_(std::move(callback)),
      interval_(interval),
      coverage_(coverage),
      last_report_(std::chrono::steady_clock::now()),
      outer_(std::exchange(current_monitor, this)) {}

Monitor::~Monitor() { current_monitor = outer_; }

ShortCallScope::ShortCallScope() : monitor_(current_monitor) {
  if (monitor_ != nullptr && monitor_->coverage_ != Monitor::Coverage::all_calls) {
    current_monitor = nullptr;
  }
}

ShortCallScope::~ShortCallScope() { current_monitor = monitor_; }

CallbackScope::CallbackScope() { ++callback_depth; }
CallbackScope::~CallbackScope() { --callback_depth; }
unsigned CallbackScope::get_depth() { return callback_depth; }

void ProgressPhase::report(std::size_t done, bool is_forced) const {
  if (current_monitor == nullptr) return;
  const auto now = Clock::now();
  if (!is_forced && now - current_monitor->last_report_ < current_monitor->interval_) return;
  Progress progress{name_, done, total_ == 0 ? 0 : std::max(total_, done),
                    std::chrono::duration<double>(now - start_).count()};
  if (total_ != 0 && done > initial_done_) {
    progress.remaining_s = progress.elapsed_s * static_cast<double>(progress.total - done) /
                           static_cast<double>(done - initial_done_);
  }
  invoke_callback(progress);
}

void ProgressPhase::invoke_callback(const Progress& progress) {
  if (current_monitor == nullptr) return;
  // The monitor is suspended during its callback, so that nested calls do not report to it.
  const auto resume_monitor = [](Monitor* monitor) {
    monitor->last_report_ = Clock::now();
    current_monitor = monitor;
  };
  const CallbackScope callback_scope;
  const std::unique_ptr<Monitor, decltype(resume_monitor)> monitor(
      std::exchange(current_monitor, nullptr));
  try {
    if (!monitor->callback_ || monitor->callback_(progress)) return;
  } catch (const Error&) {
    // Otherwise the engine would handle it as one of its own errors.
    throw CancelledError(std::current_exception());
  }
  throw CancelledError();
}

void ProgressPhase::run_detachable(std::function<void()> work) const {
  if (current_monitor == nullptr) return work();
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> result = task->get_future();
  start_thread([task](const std::stop_token&) { (*task)(); }).detach();
  while (result.wait_for(wait_report_interval) != std::future_status::ready) report(initial_done_);
  result.get();
}

void ProgressPhase::run_at_low_priority(const std::function<void()>& work) {
  std::mutex mutex;
  std::condition_variable state_changed;
  const Progress* pending_progress = nullptr;
  bool is_finished = false;
  std::exception_ptr first_error;
  const auto forward_progress = [&](const Progress& progress) {
    std::unique_lock lock(mutex);
    pending_progress = &progress;
    state_changed.notify_all();
    state_changed.wait(lock, [&] { return pending_progress == nullptr; });
    return !first_error;
  };

  const Monitor* const caller_monitor = current_monitor;
  std::jthread worker = start_thread([&](const std::stop_token&) {
    lower_thread_priority();
    std::exception_ptr work_error;
    try {
      std::optional<Monitor> monitor;
      if (caller_monitor != nullptr) monitor.emplace(forward_progress, caller_monitor->interval_);
      work();
    } catch (...) {
      work_error = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    if (!first_error) first_error = work_error;
    is_finished = true;
    state_changed.notify_all();
  });

  for (std::unique_lock lock(mutex);; pending_progress = nullptr, state_changed.notify_all()) {
    state_changed.wait(lock, [&] { return pending_progress != nullptr || is_finished; });
    if (is_finished) break;
    try {
      if (!first_error) invoke_callback(*pending_progress);
    } catch (...) {
      first_error = std::current_exception();
    }
  }
  worker.join();
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace bitsieve
