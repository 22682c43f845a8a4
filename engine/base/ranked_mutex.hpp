#pragma once

#include <cstdint>
#include <mutex>
#include <shared_mutex>

#include "engine/base/check.hpp"

namespace bitsieve {

/// The lock order: a thread acquires mutexes in strictly increasing rank. docs/architecture.md
/// lists the state that each one protects.
enum class LockRank : std::uint8_t {
  handle = 1,
  pending_epoch,
  maintenance,
  epoch_switch,
  calibration,
  checkpoint,
  indexer,
  log,
  snapshot,
  /// The holder acquires no other mutex.
  leaf,
};

/// The ranked mutexes that the current thread holds or is waiting for.
class HeldLocks {
 public:
  /// With debug checks, throws `internal_error` unless `rank` is above that of every mutex that the
  /// current call holds. For a call from a Monitor's callback, the interrupted call's ranks are
  /// ignored.
  static void add_mutex(const void* mutex, LockRank rank);
  static void remove_mutex(const void* mutex) noexcept;

  static bool contains_mutex(const void* mutex);
  /// Returns whether `mutex` is held by an outer call, from which the running callback was invoked.
  static bool is_held_by_outer_call(const void* mutex);
};

/// A `Mutex` with a position in the lock order. It offers the operations that `Mutex` has.
///
/// A release build tracks only the ranks up to `epoch_switch`, which a call from a Monitor's
/// callback must detect so that it never waits for its own thread.
template <LockRank rank, typename Mutex = std::mutex>
class RankedMutex {
 public:
  void lock() {
    acquire([this] { mutex_.lock(); });
  }
  bool try_lock() {
    bool is_locked = false;
    acquire([&] { is_locked = mutex_.try_lock(); });
    if (is_tracked && !is_locked) HeldLocks::remove_mutex(this);
    return is_locked;
  }
  void lock_shared() {
    acquire([this] { mutex_.lock_shared(); });
  }
  /// The thread's Monitor can cancel the wait.
  std::unique_lock<RankedMutex> lock_cancellably() {
    acquire([this] { mutex_.lock_cancellably(); });
    return {*this, std::adopt_lock};
  }

  void unlock() {
    if constexpr (is_tracked) HeldLocks::remove_mutex(this);
    mutex_.unlock();
  }
  void unlock_shared() {
    if constexpr (is_tracked) HeldLocks::remove_mutex(this);
    mutex_.unlock_shared();
  }

  bool is_held() const
    requires(rank <= LockRank::epoch_switch)
  {
    return HeldLocks::contains_mutex(this);
  }
  bool is_held_by_outer_call() const
    requires(rank <= LockRank::epoch_switch)
  {
    return HeldLocks::is_held_by_outer_call(this);
  }
  void assert_held() const { BITSIEVE_DCHECK(HeldLocks::contains_mutex(this)); }

 private:
  static constexpr bool is_tracked = has_debug_checks || rank <= LockRank::epoch_switch;

  template <typename Lock>
  void acquire(Lock lock) {
    if constexpr (is_tracked) HeldLocks::add_mutex(this, rank);
    try {
      lock();
    } catch (...) {
      if constexpr (is_tracked) HeldLocks::remove_mutex(this);
      throw;
    }
  }

  Mutex mutex_;
};

using LeafMutex = RankedMutex<LockRank::leaf>;

}  // namespace bitsieve
