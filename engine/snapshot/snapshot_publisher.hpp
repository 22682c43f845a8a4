#pragma once

#include <memory>

#include "engine/base/ranked_mutex.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// Holds the writer's current snapshot. `get` blocks for at most the duration of a pointer swap.
class SnapshotPublisher {
 public:
  explicit SnapshotPublisher(Snapshot initial_snapshot)
      : current_(std::make_shared<Snapshot>(std::move(initial_snapshot))) {}

  std::shared_ptr<const Snapshot> get() const {
    const std::lock_guard lock(pointer_mutex_);
    return current_;
  }

  /// Calls `edit` on a copy of the current snapshot, and publishes the copy unless `edit` throws.
  template <typename Edit>
  void update(Edit edit) {
    // Destroyed after the locks are released, because its destructor may unmap files.
    std::shared_ptr<const Snapshot> previous_snapshot;
    const std::lock_guard update_lock(update_mutex_);
    auto next_snapshot = std::make_shared<Snapshot>(*current_);
    edit(*next_snapshot);
    const std::lock_guard pointer_lock(pointer_mutex_);
    previous_snapshot = std::exchange(current_, std::move(next_snapshot));
  }

 private:
  RankedMutex<LockRank::snapshot> update_mutex_;
  /// `std::atomic<std::shared_ptr>` would spin while a preempted low-priority thread holds it.
  mutable LeafMutex pointer_mutex_;
  std::shared_ptr<const Snapshot> current_;
};

}  // namespace bitsieve
