#pragma once

#include <atomic>
#include <memory>

#include "engine/base/background_task.hpp"
#include "engine/maintenance/indexer.hpp"

namespace bitsieve {

/// Owns the calibration of one epoch: decides when it is stale, measures it and publishes it.
/// Thread-safe.
class Calibrator {
 public:
  /// `on_published` runs after each new calibration. If `has_thread` is false, scheduled work runs
  /// only in `get_task().run_if_woken()`.
  Calibrator(SnapshotPublisher& publisher, Indexer& indexer, std::size_t thread_count,
             bool has_thread, std::function<void()> on_published);

  /// Reports that a query on `snapshot` depends on the calibration, which is then kept current.
  void notify_query(const Snapshot& snapshot);
  /// Reports a write. It schedules a calibration only for a large table whose staleness exceeds
  /// `lax_max_staleness`.
  void notify_write(const Snapshot& snapshot);

  /// No row id is reused while a calibration runs. Blocks the calling writer until the calibration
  /// ends if the number of unused row ids has grown by over 5% of the row count.
  void apply_backpressure();

  /// Waits for a running calibration, which keeps its graph in memory, and prevents another until
  /// the result is destroyed.
  [[nodiscard]] auto suspend() { return mutex_.lock_cancellably(); }

  /// Calibrates now, on all threads, if the calibration is stale.
  void refresh();

  /// Calibrates on `tuning` from now on, or on stored rows if it is null. If the thread's Monitor
  /// cancels the call, the previous calibration stays.
  void set_tuning(std::shared_ptr<const TuningQueries> tuning);

  BackgroundTask& get_task() { return task_; }

 private:
  void calibrate_if_stale(double max_staleness, std::size_t thread_count,
                          const std::stop_token& stop);
  /// Returns the calibration of the current rows. `tuning` may be null.
  std::shared_ptr<const Calibration> measure_calibration(
      std::shared_ptr<const TuningQueries> tuning, std::size_t thread_count,
      const std::stop_token& stop);

  SnapshotPublisher& publisher_;
  Indexer& indexer_;
  std::size_t thread_count_;
  std::function<void()> on_published_;

  RankedMutex<LockRank::calibration, FairMutex> mutex_;
  std::atomic<bool> is_requested_by_query_{false};
  /// The threshold of `apply_backpressure`. It is `max_row_ids` unless a calibration is running.
  std::atomic<std::size_t> max_unused_row_id_count_{max_row_ids};
  /// Declared last, so that it stops before the state that it uses is destroyed.
  BackgroundTask task_;
};

}  // namespace bitsieve
