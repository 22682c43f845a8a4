#include "engine/base/ranked_mutex.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "engine/base/errors.hpp"
#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

struct HeldLock {
  const void* mutex;
  LockRank rank;
  unsigned callback_depth;
};

// A fixed array needs neither an allocation nor a thread-exit destructor.
thread_local std::array<HeldLock, 64> held_locks;
thread_local std::size_t held_lock_count = 0;

std::span<HeldLock> get_held_locks() { return std::span(held_locks).first(held_lock_count); }

}  // namespace

void HeldLocks::add_mutex(const void* mutex, LockRank rank) {
  const unsigned callback_depth = CallbackScope::get_depth();
  if constexpr (has_debug_checks) {
    for (const HeldLock& held_lock : get_held_locks()) {
      if (held_lock.mutex != mutex &&
          (held_lock.callback_depth != callback_depth || held_lock.rank < rank)) {
        continue;
      }
      throw_error(ErrorCode::internal_error, "lock order violation: rank {} after rank {}",
                  std::to_underlying(rank), std::to_underlying(held_lock.rank));
    }
  }
  // A callback may start a call only while there is capacity for all the mutexes of that call.
  if (rank == LockRank::handle &&
      held_lock_count + std::to_underlying(LockRank::leaf) > held_locks.size()) {
    throw_invalid_argument("progress callbacks are nested too deeply");
  }
  BITSIEVE_CHECK(held_lock_count < held_locks.size());
  held_locks[held_lock_count++] = {mutex, rank, callback_depth};
}

void HeldLocks::remove_mutex(const void* mutex) noexcept {
  held_lock_count -= std::ranges::remove(get_held_locks(), mutex, &HeldLock::mutex).size();
}

bool HeldLocks::contains_mutex(const void* mutex) {
  return std::ranges::contains(get_held_locks(), mutex, &HeldLock::mutex);
}

bool HeldLocks::is_held_by_outer_call(const void* mutex) {
  return std::ranges::any_of(get_held_locks(), [mutex](const HeldLock& held_lock) {
    return held_lock.mutex == mutex && held_lock.callback_depth < CallbackScope::get_depth();
  });
}

}  // namespace bitsieve
