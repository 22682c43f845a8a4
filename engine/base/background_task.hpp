#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

namespace bitsieve {

/// Runs maintenance steps on a dedicated thread, which starts at the first `wake`.
///
/// A step that throws is retried at the next `wake`, and `get_error` returns its exception until a
/// step succeeds.
class BackgroundTask {
 public:
  /// Returns whether more work remains.
  using Step = std::function<bool(const std::stop_token&)>;

  /// If `has_thread` is false, only `run_if_woken` runs `step`.
  BackgroundTask(Step step, bool has_thread) : step_(std::move(step)), has_thread_(has_thread) {}
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask() { stop(); }

  /// Schedules steps until one reports that no work remains.
  void wake() noexcept;
  /// Runs the scheduled steps on the calling thread. It is intended for a task whose `has_thread`
  /// is false.
  void run_if_woken() noexcept;
  /// Cancels the running step at its next progress report, and waits for it. No more steps run.
  void stop();

  std::exception_ptr get_error();
  /// Resets `get_error`. Call it when another thread has completed the task's work.
  void clear_error();

 private:
  void run_loop(const std::stop_token& stop);
  bool run_step(const std::stop_token& stop) noexcept;

  Step step_;
  bool has_thread_;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool is_woken_ = false;
  bool is_stopped_ = false;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace bitsieve
