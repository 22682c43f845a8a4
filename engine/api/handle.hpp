#pragma once

#include <atomic>
#include <memory>
#include <shared_mutex>
#include <stop_token>

#include "engine/api/model_binding.hpp"
#include "engine/epoch/epoch_manager.hpp"
#include "engine/evaluation/ground_truth.hpp"
#include "engine/query/query_meter.hpp"
#include "engine/query/result_cache.hpp"

namespace bitsieve {

/// The dependencies of a `Handle` that tests replace.
struct Environment {
  FileSystem& file_system = get_system_file_system();
  bool has_background_threads = true;
};

/// An open database. A writable handle owns an `EpochManager`. A read-only handle owns a
/// `Recovery`, which replays the commits of the writer.
class Handle {
 public:
  using Mutex = RankedMutex<LockRank::handle, std::shared_mutex>;
  /// Keeps the handle open. Only the outermost guard of a thread owns the mutex.
  using OpenGuard = std::shared_lock<Mutex>;

  /// The resources of one API call. The handle stays open and the snapshot valid until it is
  /// destroyed.
  struct CallGuard {
    OpenGuard open_guard;
    std::shared_ptr<const Snapshot> snapshot;
    /// `epoch_manager` and `writer` are null on a read-only handle.
    EpochManager* epoch_manager = nullptr;
    std::shared_lock<EpochManager::EpochSwitchMutex> write_lock{};
    std::unique_lock<EpochManager::MaintenanceMutex> maintenance_lock{};
    std::shared_ptr<EpochWriter> writer{};

    const Settings& get_settings() const { return snapshot->rows->get_settings(); }
  };

  Handle(const Path& path, const OpenOptions& options, const Environment& environment = {});

  /// The caller must hold a `CallGuard`.
  const DatabaseDirectory& get_directory() const {
    return *directory_;  // NOLINT(bugprone-unchecked-optional-access)
  }
  /// Returns the vector dimension or, after `close`, its last known value.
  std::size_t get_dim();
  std::size_t get_thread_count() const { return thread_count_; }

  QueryMeter& get_query_meter() { return query_meter_; }
  ResultCache& get_result_cache() { return result_cache_; }
  GroundTruthCache& get_ground_truth_cache() { return ground_truth_cache_; }
  ModelBinding& get_model_binding() { return model_binding_; }

  /// The snapshot includes every write that was committed before the call. In a Monitor's callback,
  /// a read-only handle returns the snapshot of the interrupted call.
  CallGuard begin_read();
  /// Begins a write, or throws on a read-only handle. The guard has no snapshot, because holding
  /// one would delay the reuse of row ids.
  CallGuard begin_write();
  /// Like `begin_write`, for a write of vectors. Throws if a migration has replaced
  /// `expected_model` or, if that is unset, if a migration is committed while the call waits for
  /// its lock.
  CallGuard begin_vector_write(std::optional<std::uint64_t> expected_model);
  /// Like `begin_write`, for a long maintenance operation.
  CallGuard begin_maintenance();
  /// Like `begin_write`, but sets only `epoch_manager` and takes none of its locks, so that an
  /// epoch switch need not wait for the call.
  CallGuard begin_epoch_call();

  /// A stop is requested when `close` is called.
  std::stop_token get_close_token() const { return close_request_.get_token(); }

  /// Returns whether this process was forked after the handle was opened. The handle's threads then
  /// do not exist, and its mutexes may stay locked forever.
  bool is_inherited_by_fork() const;

  /// If the current thread is in a call, this only rejects new calls, and the outermost call must
  /// run `finish_deferred_close` when it ends.
  void close();
  void finish_deferred_close();

 private:
  void check_open() const;
  /// If the thread's Monitor cancels the wait, the last running call completes the close.
  std::unique_lock<Mutex> wait_for_running_calls();
  OpenGuard acquire_open_guard();
  /// Brings the snapshot of a read-only handle up to date, and returns a guard for it.
  CallGuard refresh_reader_snapshot(OpenGuard open_guard);

  Path path_;
  std::optional<std::string> model_;
  std::atomic<std::size_t> dim_{0};
  std::size_t thread_count_;
  std::uint32_t fork_generation_;
  QueryMeter query_meter_;
  ResultCache result_cache_;
  GroundTruthCache ground_truth_cache_;
  ModelBinding model_binding_;

  /// Whether `OpenOptions::remove_if_unused` is set and this handle created the database files, and
  /// the directory, respectively.
  bool may_remove_files_ = false;
  bool may_remove_directory_ = false;

  Mutex mutex_;
  std::stop_source close_request_;
  std::atomic<bool> is_close_deferred_{false};
  std::optional<DatabaseDirectory> directory_;
  std::unique_ptr<EpochManager> epoch_manager_;
  /// `reader_recovery_` and `reader_snapshot_` are set only on a read-only handle.
  std::unique_ptr<Recovery> reader_recovery_;
  std::shared_ptr<const Snapshot> reader_snapshot_;
};

}  // namespace bitsieve
