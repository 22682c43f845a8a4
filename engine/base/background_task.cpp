#include "engine/base/background_task.hpp"

#include <utility>

#include "engine/base/errors.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/base/thread_pool.hpp"

namespace bitsieve {

void BackgroundTask::wake() noexcept {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) return;
  is_woken_ = true;
  woken_.notify_one();
  if (!has_thread_ || thread_.joinable()) return;
  try {
    thread_ = start_thread([this](const std::stop_token& stop) { run_loop(stop); });
  } catch (const std::exception&) {
    error_ = std::current_exception();  // Blocked writers then do the work themselves.
  }
}

bool BackgroundTask::run_step(const std::stop_token& stop) noexcept {
  bool has_more_work = false;
  std::exception_ptr error;
  try {
    const Monitor monitor([&](const Progress&) { return !stop.stop_requested(); },
                          wait_report_interval);
    has_more_work = step_(stop);
  } catch (const std::exception& exception) {
    if (!has_code(exception, ErrorCode::cancelled)) error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  error_ = std::move(error);
  return has_more_work;
}

void BackgroundTask::run_if_woken() noexcept {
  while (std::exchange(is_woken_, false)) {
    if (run_step({})) is_woken_ = true;
  }
}

void BackgroundTask::run_loop(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (woken_.wait(lock, stop, [this] { return is_woken_; }) && !stop.stop_requested()) {
    is_woken_ = false;
    lock.unlock();
    const bool has_more_work = run_step(stop);
    lock.lock();
    is_woken_ = is_woken_ || has_more_work;
  }
}

void BackgroundTask::stop() {
  std::jthread thread;  // Its destructor requests the stop and joins, after the lock is released.
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  thread.swap(thread_);
}

std::exception_ptr BackgroundTask::get_error() {
  const std::lock_guard lock(mutex_);
  return error_;
}

void BackgroundTask::clear_error() {
  const std::lock_guard lock(mutex_);
  error_ = nullptr;
}

}  // namespace bitsieve
