#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace bitsieve {

/// Starts a thread that runs `body`. Throws `io_error` if the system cannot create it.
std::jthread start_thread(std::function<void(const std::stop_token&)> body);

/// Runs parallel loops on the calling thread and on `size() - 1` workers, which start on first use.
class ThreadPool {
 public:
  /// `worker_index` is below `size()`, and is unique among concurrent calls.
  using Body = std::function<void(std::size_t item_index, std::size_t worker_index)>;

  explicit ThreadPool(std::size_t size) : size_(size) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  std::size_t size() const { return size_; }

  /// Calls `body` for each index below `item_count`, and rethrows the first exception. Calls of
  /// `for_each` must not overlap.
  void for_each(std::size_t item_count, const Body& body);

 private:
  void run_worker(const std::stop_token& stop, std::size_t worker_index);
  void process_items(std::size_t worker_index);

  std::size_t size_;
  std::atomic<std::size_t> next_item_index_{0};

  std::mutex mutex_;
  std::condition_variable loop_started_;
  std::condition_variable loop_finished_;
  const Body* body_ = nullptr;
  std::exception_ptr first_error_;
  /// `item_count_` and `busy_worker_count_` are written with `mutex_` held. Spinning threads read
  /// them without it.
  std::atomic<std::size_t> item_count_{0};
  std::atomic<std::size_t> busy_worker_count_{0};
  /// Declared last, so that the threads are joined before the state that they use is destroyed.
  std::vector<std::jthread> threads_;
};

}  // namespace bitsieve
