#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <shared_mutex>
#include <vector>

namespace bitsieve {

/// A ticket lock. It is granted in order of arrival, so a loop that acquires it for each step
/// cannot starve other threads.
class FairMutex {
 public:
  void lock() { acquire(false); }
  /// As `lock`, but the thread's Monitor can cancel the wait.
  void lock_cancellably() { acquire(true); }
  void unlock();

 private:
  void acquire(bool is_cancellable);
  void serve_next_ticket();

  std::mutex mutex_;
  std::condition_variable ticket_served_;
  std::uint64_t next_ticket_ = 0;
  std::uint64_t served_ticket_ = 0;
  /// The tickets of cancelled waits. Capacity is reserved for every waiter, so appending a ticket
  /// cannot fail.
  std::vector<std::uint64_t> cancelled_tickets_;
};

/// A shared mutex in which a waiting exclusive locker blocks later shared lockers, and so cannot
/// starve. The thread's Monitor can cancel a wait for shared access.
class WriterPreferringMutex {
 public:
  void lock() {
    entry_mutex_.lock();
    shared_mutex_.lock();
  }
  void unlock() {
    shared_mutex_.unlock();
    entry_mutex_.unlock();
  }
  void lock_shared() {
    entry_mutex_.lock_cancellably();
    const std::lock_guard entry_lock(entry_mutex_, std::adopt_lock);
    shared_mutex_.lock_shared();
  }
  void unlock_shared() { shared_mutex_.unlock_shared(); }

 private:
  FairMutex entry_mutex_;
  std::shared_mutex shared_mutex_;
};

}  // namespace bitsieve
