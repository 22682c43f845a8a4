#include "engine/base/thread_pool.hpp"

#include <chrono>
#include <system_error>
#include <utility>

#include "engine/base/errors.hpp"
#include "engine/base/pages.hpp"
#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

/// Yields in a loop for up to `spin_duration`, then blocks, until `is_ready` returns true. Waking a
/// blocked thread takes longer than the usual gap between two parallel loops, and often schedules
/// it on the core of the thread that woke it.
template <typename Predicate>
void spin_then_wait(std::condition_variable& condition, std::unique_lock<std::mutex>& lock,
                    Predicate is_ready) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds spin_duration(200);
  lock.unlock();
  for (const auto deadline = Clock::now() + spin_duration;
       !is_ready() && Clock::now() < deadline;) {
    std::this_thread::yield();
  }
  lock.lock();
  condition.wait(lock, is_ready);
}

}  // namespace

std::jthread start_thread(std::function<void(const std::stop_token&)> body) {
  // glibc allocates a shared library's thread-local storage on its first use, and aborts if that
  // fails. So the thread uses it at once, in address space that was reserved for the purpose.
  constexpr std::size_t reservation_bytes = std::size_t{1} << 20;
  Mapping reservation = allocate_pages(reservation_bytes);
  const auto is_ready = std::make_shared<std::atomic<bool>>(false);
  try {
    std::jthread thread([reservation = std::move(reservation), is_ready,
                         body = std::move(body)](const std::stop_token& stop) mutable {
      reservation = {};
      [[maybe_unused]] volatile unsigned thread_local_value = std::uncaught_exceptions();
      thread_local_value = CallbackScope::get_depth();
      *is_ready = true;
      is_ready->notify_one();
      body(stop);
    });
    is_ready->wait(false);
    return thread;
  } catch (const std::system_error& error) {
    throw_error(ErrorCode::io_error, "cannot start a thread: {}", error.what());
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    for (std::jthread& thread : threads_) thread.request_stop();
  }
  loop_started_.notify_all();
}

void ThreadPool::for_each(std::size_t item_count, const Body& body) {
  if (size_ == 1 || item_count <= 1) {
    for (std::size_t item_index = 0; item_index < item_count; ++item_index) body(item_index, 0);
    return;
  }
  while (threads_.size() + 1 < std::min(size_, item_count)) {
    threads_.push_back(
        start_thread([this, worker_index = threads_.size() + 1](const std::stop_token& stop) {
          run_worker(stop, worker_index);
        }));
  }
  std::unique_lock lock(mutex_);
  body_ = &body;
  item_count_ = item_count;
  next_item_index_ = 0;
  lock.unlock();
  loop_started_.notify_all();
  process_items(0);
  lock.lock();
  spin_then_wait(loop_finished_, lock, [this] { return busy_worker_count_ == 0; });
  if (first_error_) std::rethrow_exception(std::exchange(first_error_, nullptr));
}

void ThreadPool::run_worker(const std::stop_token& stop, std::size_t worker_index) {
  std::unique_lock lock(mutex_);
  for (;;) {
    spin_then_wait(loop_started_, lock,
                   [&] { return stop.stop_requested() || next_item_index_ < item_count_; });
    if (stop.stop_requested()) return;
    ++busy_worker_count_;
    lock.unlock();
    process_items(worker_index);
    lock.lock();
    if (--busy_worker_count_ == 0) loop_finished_.notify_one();
  }
}

void ThreadPool::process_items(std::size_t worker_index) {
  try {
    for (std::size_t item_index = next_item_index_++; item_index < item_count_;
         item_index = next_item_index_++) {
      (*body_)(item_index, worker_index);
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    next_item_index_ = item_count_.load();
    if (!first_error_) first_error_ = std::current_exception();
  }
}

}  // namespace bitsieve
