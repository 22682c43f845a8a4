#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <utility>

#include "bitsieve/error.hpp"
#include "bitsieve/progress.hpp"

namespace bitsieve {

/// Thrown when a Monitor's callback returns false or throws an `Error`. Code that catches errors
/// must let it propagate, and must assume that any exception other than an `Error` or
/// `std::bad_alloc` came from a callback.
class CancelledError : public Error {
 public:
  explicit CancelledError(std::exception_ptr callback_error = nullptr)
      : Error(ErrorCode::cancelled, "the call was cancelled"),
        callback_error_(std::move(callback_error)) {}

  /// Throws the exception that the caller of the public API must see.
  [[noreturn]] void rethrow_to_caller() const {
    if (callback_error_) std::rethrow_exception(callback_error_);
    throw *this;
  }

 private:
  std::exception_ptr callback_error_;
};

/// One phase of a long-running call. A report goes to the calling thread's Monitor, if there is
/// one, and throws if that cancels the call. Report only where an exception is safe.
class ProgressPhase {
 public:
  /// `total` is the number of work items, or 0 if unknown. `done` of them are already complete.
  ProgressPhase(const char* name, std::size_t total, std::size_t done = 0)
      : name_(name), total_(total), initial_done_(done) {}

  /// Reports the start of the phase, regardless of the Monitor's interval.
  void report_start() const { report(initial_done_, true); }
  /// Unless `is_forced`, does nothing within the Monitor's interval after the previous report.
  void report(std::size_t done, bool is_forced = false) const;

  /// Runs `work` on a low-priority thread, whose child threads inherit that priority. The calling
  /// thread blocks, and forwards the progress reports of `work` to its own Monitor.
  static void run_at_low_priority(const std::function<void()>& work);

  /// Runs `work`, which cannot report, on another thread, and reports until it ends. If a report
  /// throws, `work` continues detached, so it must own all the data that it accesses.
  void run_detachable(std::function<void()> work) const;

 private:
  using Clock = std::chrono::steady_clock;

  static void invoke_callback(const Progress& progress);

  const char* name_;
  std::size_t total_;
  std::size_t initial_done_;
  Clock::time_point start_ = Clock::now();
};

/// The scope of the application's code, such as a Monitor's callback, that runs inside an engine
/// call.
class CallbackScope {
 public:
  CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();

  /// Returns how many such scopes enclose the current code on this thread.
  static unsigned get_depth();
};

/// The scope of a call that reports only to a Monitor with `Coverage::all_calls`.
class ShortCallScope {
 public:
  ShortCallScope();
  ShortCallScope(const ShortCallScope&) = delete;
  ShortCallScope& operator=(const ShortCallScope&) = delete;
  ~ShortCallScope();

 private:
  Monitor* monitor_;
};

/// The interval at which a blocked thread reports progress, so that its Monitor can cancel the
/// wait.
inline constexpr std::chrono::milliseconds wait_report_interval{50};

}  // namespace bitsieve
