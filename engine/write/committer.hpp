#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "engine/base/fair_mutex.hpp"
#include "engine/base/ranked_mutex.hpp"
#include "engine/snapshot/recovery.hpp"
#include "engine/snapshot/row_id_allocator.hpp"
#include "engine/snapshot/snapshot_publisher.hpp"
#include "engine/write/change_feed.hpp"
#include "engine/write/row_logger.hpp"

namespace bitsieve {

/// The log that receives writes.
struct OpenLog {
  std::shared_ptr<File> file;
  std::uint64_t number;
  std::uint32_t format_version;
  wal::Writer writer;
};

/// Creates log `number`, ready for writes. Its first record and its directory entry are synced.
OpenLog create_log(const DatabaseDirectory& directory, std::uint64_t number,
                   const Settings& settings);

/// Owns the log and implements group commit: writes that arrive while a transaction is being
/// committed share the next transaction.
class Committer {
 public:
  Committer(const Recovery& recovery, const OpenOptions& options, SnapshotPublisher& publisher,
            RowIdAllocator& row_id_allocator);

  /// Returns when `request` is committed and published; with `Durability::full`, it is also synced.
  /// Thread-safe. The thread's Monitor can cancel the write until the commit record is appended.
  void commit(WriteRequest& request);

  /// Returns whether the log has reached `write_buffer_bytes` or its row limit.
  bool is_log_full() const { return is_log_full_; }

  /// Closes the log, so that a checkpoint can move its rows to a segment, and continues in a new
  /// log. Does nothing if the log has no writes.
  void switch_log();

  /// Records every later write in `feed`. A null `feed` stops the recording.
  void set_change_feed(std::shared_ptr<ChangeFeed> feed);

  /// Calls `action` while no commit is in progress.
  void run_between_commits(const std::function<void()>& action);

  void sync(SyncReason reason);
  /// Makes `check_usable` accept a manifest of `generation` as well as the current one. Call it
  /// before that manifest is committed, and `notify_readers` afterwards.
  void expect_manifest(std::uint64_t generation);
  /// Makes `generation` the current manifest generation, and notifies reader processes of it.
  void notify_readers(std::uint64_t generation);
  void disable_writes();
  /// Throws `io_error` after a disk failure, and `stale_handle` if the files at the database's path
  /// are no longer this writer's.
  void check_usable();

 private:
  struct Waiter {
    WriteRequest* request;
    bool is_done = false;
    /// Set while a thread is committing the request.
    bool is_in_group = false;
  };

  /// Waits until another thread has committed the request of `waiter`, or no group is being
  /// committed.
  void wait_for_current_group(Waiter& waiter, std::unique_lock<std::mutex>& lock);
  void check_usable_locked();
  void switch_log_locked();
  void commit_group(std::span<WriteRequest* const> requests);
  void publish(std::span<const wal::Extent> extents, std::size_t expected_row_count);

  DatabaseDirectory directory_;
  Settings settings_;
  bool should_sync_each_write_;
  std::size_t write_buffer_bytes_;
  SnapshotPublisher& publisher_;
  RowIdAllocator& row_id_allocator_;

  std::mutex queue_mutex_;
  std::condition_variable group_done_;
  std::vector<Waiter*> queue_;
  bool is_committing_ = false;

  RankedMutex<LockRank::log, FairMutex> log_mutex_;
  OpenLog log_;
  std::uint64_t manifest_generation_;
  /// Differs from `manifest_generation_` while a checkpoint is committing its manifest.
  std::uint64_t next_manifest_generation_ = manifest_generation_;
  /// The manifest's status when its header was last verified.
  std::optional<FileStatus> verified_manifest_status_;
  std::optional<RowLogger> logger_;
  std::shared_ptr<ChangeFeed> feed_;
  std::size_t logged_row_count_ = 0;
  std::atomic<bool> is_log_full_{false};
};

}  // namespace bitsieve
