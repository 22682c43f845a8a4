#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "engine/maintenance/calibrator.hpp"
#include "engine/maintenance/checkpointer.hpp"

namespace bitsieve {

struct WriterMode {
  /// If false, maintenance runs at the end of each write, which makes tests deterministic.
  bool has_background_threads = true;
  /// Set while a rebuild copies rows into the epoch. It disables calibration, which would be
  /// premature, and reclamation, which would remove the nodes whose rows are not yet copied.
  bool is_rebuild_target = false;
};

/// Writes to one epoch of a database, and schedules its linking, checkpoints and calibration.
class EpochWriter {
 public:
  EpochWriter(const Recovery& recovery, const OpenOptions& options, WriterMode mode);
  EpochWriter(const EpochWriter&) = delete;
  EpochWriter& operator=(const EpochWriter&) = delete;
  ~EpochWriter();

  std::shared_ptr<const Snapshot> get_snapshot() const { return publisher_.get(); }

  /// The reference stays valid, because all snapshots of the epoch share one `Settings`.
  const Settings& get_settings() const { return get_snapshot()->rows->get_settings(); }

  void write(WriteRequest& request);
  void checkpoint();
  void compact();
  /// Calibrates on `tuning` from now on, or on stored rows if it is null. If the thread's Monitor
  /// cancels the call, the previous calibration stays.
  void tune(std::shared_ptr<const TuningQueries> tuning);
  /// Writes a final checkpoint, so that the next open has no log to replay, and stops the
  /// background tasks.
  void close();

  void set_change_feed(std::shared_ptr<ChangeFeed> feed) {
    committer_.set_change_feed(std::move(feed));
  }
  void sync(SyncReason reason) { committer_.sync(reason); }
  void check_usable() { committer_.check_usable(); }
  /// Throws `stale_handle` if the log is no longer at its path. It takes no lock, and makes a
  /// system call only if the last successful check is not recent.
  void check_path_periodically();
  /// Throws the error that made the last checkpoint skip its compaction, if any.
  void check_compaction() const;
  /// See `Stats::background_error`.
  std::optional<std::string> get_background_error();
  /// Enables the maintenance that `WriterMode::is_rebuild_target` disables.
  void finish_bulk_copy();
  /// Permanently stops all writes to the files. Existing snapshots stay readable.
  void retire();

  /// Reports that a query on `snapshot` depends on the calibration, which is then kept current.
  void notify_query(const Snapshot& snapshot);

 private:
  bool run_linking_step();
  void stop_tasks();
  /// Completes the linking and reclamation. See `Indexer::finish_indexing`.
  void finish_maintenance(bool should_reclaim_all);

  DatabaseDirectory directory_;
  std::atomic<std::chrono::steady_clock::time_point> next_path_check_{};
  std::atomic<bool> is_retired_{false};
  bool has_background_threads_;
  std::atomic<bool> is_rebuild_target_;
  /// The version of the next written row. It starts at a random value, so that the version of a
  /// write lost in a power failure is not reused.
  std::atomic<RowVersion> next_version_;
  /// Used only during construction, which moves it into `publisher_`.
  Snapshot initial_snapshot_;
  RowIdAllocator row_id_allocator_;
  SnapshotPublisher publisher_;
  Committer committer_;
  Indexer indexer_;
  Checkpointer checkpointer_;

  BackgroundTask linking_task_;
  BackgroundTask checkpoint_task_;
  Calibrator calibrator_;
};

}  // namespace bitsieve
