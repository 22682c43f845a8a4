#pragma once

#include <shared_mutex>

#include "engine/epoch/pending_epoch.hpp"

namespace bitsieve {

/// Owns the writer of the current epoch and the pending epoch, if any, and switches from the
/// current epoch to the pending one.
///
/// A Monitor's callback must not acquire a lock of this class while the interrupted call holds any
/// of them. Such an attempt throws `invalid_argument`.
class EpochManager {
 public:
  using PendingEpochMutex = RankedMutex<LockRank::pending_epoch, FairMutex>;
  using MaintenanceMutex = RankedMutex<LockRank::maintenance, FairMutex>;
  using EpochSwitchMutex = RankedMutex<LockRank::epoch_switch, WriterPreferringMutex>;

  /// `directory_lock` is the lock of `directory`. For `has_background_threads`, see `WriterMode`.
  EpochManager(DatabaseDirectory directory, std::shared_ptr<void> directory_lock,
               OpenOptions options, bool has_background_threads);

  const DatabaseDirectory& get_directory() const { return directory_; }
  bool has_background_threads() const { return has_background_threads_; }

  std::shared_ptr<EpochWriter> get_writer() const;

  /// While the lock is held, no epoch switch occurs, so `get_writer` stays valid for writes.
  /// Acquire it after `claim_pending_epoch`, if both are needed.
  std::shared_lock<EpochSwitchMutex> lock_for_write();

  /// Like `lock_for_write`, but exclusive, for long maintenance operations. An epoch switch
  /// acquires it before it blocks writes, so that writes never wait for maintenance.
  std::unique_lock<MaintenanceMutex> lock_for_maintenance();

  /// Updates `get_last_pending_row_count`, if a migration is open.
  void refresh_pending_row_count();

  /// Removes deleted rows from the files of the pending epoch. A running rebuild compacts after its
  /// switch, and an interrupted rebuild is discarded.
  void compact_pending_epoch();

  /// Returns whether the current thread is in a callback that may not acquire the locks.
  bool is_reentered() const;
  /// Returns the pending row count as of the last comparison or write. It takes no lock.
  std::size_t get_last_pending_row_count() const { return pending_row_count_; }

  /// Removes the database's files if nothing was ever written to it, and returns whether it did.
  /// If it returns true, `close` must not be called.
  bool remove_files_if_unused();

  /// Closes both epochs. No other call may be in progress.
  void close();

  /// The methods below require a *claim*: exclusive access to the pending epoch.
  /// `claim_pending_epoch` serializes the calls of a migration. `claim_for_rebuild` makes every
  /// other claim throw until its result is destroyed.
  std::unique_lock<PendingEpochMutex> claim_pending_epoch();
  [[nodiscard]] auto claim_for_rebuild() {
    const auto lock = claim_pending_epoch();
    is_rebuilding_ = true;
    return std::experimental::scope_exit([this] {
      const std::lock_guard release_lock(pending_epoch_mutex_);
      is_rebuilding_ = false;
    });
  }

  /// Returns the settings of the pending epoch, or nothing if there is none on disk.
  std::optional<Settings> read_pending_settings() const;
  /// Opens the pending epoch, unless it is already open. For `is_rebuild_target`, see `WriterMode`.
  PendingEpoch& open_pending_epoch(bool is_rebuild_target = false);
  /// Closes the pending epoch and keeps its files.
  void close_pending_epoch() { pending_epoch_.reset(); }
  void remove_pending_epoch();
  /// Removes the files of a pending epoch whose manifest was never committed. Ignores errors.
  void remove_orphan_files() noexcept;

  /// Makes the pending epoch the current one. It waits for running maintenance and calls `prepare`;
  /// then it blocks writes and calls `finish`, which must complete the pending epoch. Searches
  /// continue, and no progress is reported. If the switch itself fails, writes are rejected until
  /// the next open.
  void switch_epoch(const std::function<void()>& prepare, const std::function<void()>& finish);

 private:
  void check_not_reentered() const;
  std::unique_lock<PendingEpochMutex> lock_pending_epoch();
  std::shared_ptr<EpochWriter> open_writer() const;
  void remove_other_epochs(std::uint64_t current_epoch) const;

  DatabaseDirectory directory_;
  std::shared_ptr<void> directory_lock_;
  OpenOptions options_;
  bool has_background_threads_;

  mutable LeafMutex writer_mutex_;
  std::shared_ptr<EpochWriter> writer_;
  /// Shared by writes, and exclusive during a switch.
  EpochSwitchMutex epoch_switch_mutex_;
  MaintenanceMutex maintenance_mutex_;

  PendingEpochMutex pending_epoch_mutex_;
  std::atomic<std::size_t> pending_row_count_{0};
  std::unique_ptr<PendingEpoch> pending_epoch_;
  bool is_rebuilding_ = false;
  /// Set if `compact` was called during a rebuild.
  std::atomic<bool> is_compaction_deferred_{false};
};

}  // namespace bitsieve
