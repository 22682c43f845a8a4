#include "engine/epoch/epoch_manager.hpp"

#include "engine/base/progress_phase.hpp"
#include "engine/integrity/integrity.hpp"

namespace bitsieve {

EpochManager::EpochManager(DatabaseDirectory directory, std::shared_ptr<void> directory_lock,
                           OpenOptions options, bool has_background_threads)
    : directory_(std::move(directory)),
      directory_lock_(std::move(directory_lock)),
      options_(std::move(options)),
      has_background_threads_(has_background_threads),
      writer_(open_writer()) {}

std::shared_ptr<EpochWriter> EpochManager::open_writer() const {
  const Recovery recovery(directory_, GraphMemory::copied, options_.rescore_memory_bytes);
  auto writer =
      std::make_shared<EpochWriter>(recovery, options_, WriterMode{has_background_threads_});
  // The other epochs are removed after the writer has synced the directory, so that a power failure
  // cannot restore a manifest whose files are gone, and before its first write, so that their
  // readers cannot miss one.
  remove_other_epochs(recovery.get_manifest().settings.epoch);
  return writer;
}

void EpochManager::remove_other_epochs(std::uint64_t current_epoch) const {
  const bool has_pending_epoch = directory_.with_pending_manifest().has_manifest();
  for (const FileName name : directory_.list_files()) {
    if (name.get_epoch() == current_epoch ||
        (name.get_epoch() == current_epoch + 1 && has_pending_epoch))
      continue;
    if (name.kind == FileKind::log && name.get_epoch() < current_epoch) {
      // Readers of that epoch poll this watermark, and read the manifest only after it changes.
      const wal::SyncWatermark retired_watermark{.revision = ~std::uint64_t{0}};
      directory_.open(name, Access::update)
          ->write_at(wal::watermark_offset, value_to_bytes(retired_watermark));
    }
    directory_.remove(name);
  }
}

std::shared_ptr<EpochWriter> EpochManager::get_writer() const {
  const std::lock_guard lock(writer_mutex_);
  return writer_;
}

bool EpochManager::is_reentered() const {
  return pending_epoch_mutex_.is_held_by_outer_call() ||
         maintenance_mutex_.is_held_by_outer_call() || epoch_switch_mutex_.is_held_by_outer_call();
}

void EpochManager::check_not_reentered() const {
  if (!is_reentered()) return;
  throw_invalid_argument(
      "a progress callback or signal handler cannot write to {} while the interrupted call is "
      "writing to it",
      directory_.get_path().string());
}

std::shared_lock<EpochManager::EpochSwitchMutex> EpochManager::lock_for_write() {
  check_not_reentered();
  return std::shared_lock(epoch_switch_mutex_);
}

std::unique_lock<EpochManager::MaintenanceMutex> EpochManager::lock_for_maintenance() {
  check_not_reentered();
  return maintenance_mutex_.lock_cancellably();
}

std::unique_lock<EpochManager::PendingEpochMutex> EpochManager::lock_pending_epoch() {
  check_not_reentered();
  return pending_epoch_mutex_.lock_cancellably();
}

std::unique_lock<EpochManager::PendingEpochMutex> EpochManager::claim_pending_epoch() {
  auto lock = lock_pending_epoch();
  if (is_rebuilding_)
    throw_invalid_argument("a rebuild of {} is running", directory_.get_path().string());
  return lock;
}

void EpochManager::refresh_pending_row_count() {
  const auto lock = lock_pending_epoch();
  if (!is_rebuilding_ && pending_epoch_) pending_epoch_->reconcile();
}

std::optional<Settings> EpochManager::read_pending_settings() const {
  if (pending_epoch_) return pending_epoch_->get_settings();
  const DatabaseDirectory pending_directory = directory_.with_pending_manifest();
  if (!pending_directory.has_manifest()) return std::nullopt;
  Settings settings = Manifest::read(pending_directory).settings;
  if (settings.epoch != get_writer()->get_settings().epoch + 1) {
    throw_corruption(pending_directory.get_manifest_path(),
                     "its epoch {} does not follow the current epoch {}", settings.epoch,
                     get_writer()->get_settings().epoch);
  }
  return settings;
}

PendingEpoch& EpochManager::open_pending_epoch(bool is_rebuild_target) {
  if (pending_epoch_) return *pending_epoch_;
  OpenOptions options = options_;
  // A rebuild does not sync each write, because it can copy lost rows again.
  if (const auto settings = read_pending_settings(); settings && !settings->is_migration_epoch())
    options.durability = Durability::process;
  pending_epoch_ = std::make_unique<PendingEpoch>(
      get_writer(), directory_.with_pending_manifest(), options,
      WriterMode{has_background_threads_, is_rebuild_target}, pending_row_count_);
  return *pending_epoch_;
}

void EpochManager::remove_pending_epoch() {
  // After a failed switch, the pending epoch may be the current one on disk, and must not be
  // removed.
  get_writer()->check_usable();
  close_pending_epoch();
  // The removal of the manifest is synced first, so that it never names a missing file.
  directory_.get_handle().remove(directory_.with_pending_manifest().get_manifest_name());
  directory_.sync("the removal of a pending epoch");
  remove_other_epochs(get_writer()->get_settings().epoch);
}

void EpochManager::remove_orphan_files() noexcept {
  try {
    if (!directory_.with_pending_manifest().has_manifest()) remove_pending_epoch();
  } catch (const std::exception&) {
    // The next open removes them.
  }
}

void EpochManager::switch_epoch(const std::function<void()>& prepare,
                                const std::function<void()>& finish) {
  // The Monitor is disabled, because its callback might write, and a switch cannot be cancelled.
  const Monitor null_monitor(nullptr);
  const auto maintenance_lock = lock_for_maintenance();
  prepare();
  const std::shared_ptr<EpochWriter> old_writer = get_writer();
  {
    const std::lock_guard switch_lock(epoch_switch_mutex_);
    old_writer->check_usable();
    finish();
    BITSIEVE_CHECK(pending_epoch_->get_writer().get_snapshot()->rows->size() ==
                   old_writer->get_snapshot()->rows->size());
    pending_epoch_->get_writer().sync("a switch");
    // The pending epoch is closed here and reopened as the current epoch, with the new manifest
    // name and threads of normal priority. Closing it first limits the graphs in memory to two. The
    // rename is the commit point: the pending log is synced and the old writer is stopped before
    // it, and `open_writer` syncs it before any write is accepted.
    close_pending_epoch();
    old_writer->retire();
    directory_.get_handle().rename(directory_.with_pending_manifest().get_manifest_name(),
                                   directory_.get_manifest_name());
    auto new_writer = open_writer();
    const std::lock_guard lock(writer_mutex_);
    writer_ = std::move(new_writer);
  }
  try {
    if (is_compaction_deferred_.exchange(false)) get_writer()->compact();
  } catch (const CancelledError&) {
    throw;
  } catch (const Error& error) {
    throw_error(error.code(),
                "the rebuild is complete, but the compaction requested during it failed: {}",
                error.what());
  }
}

void EpochManager::compact_pending_epoch() {
  const auto lock = lock_pending_epoch();
  if (is_rebuilding_) {
    is_compaction_deferred_ = true;
  } else if (const auto settings = read_pending_settings();
             settings && !settings->is_migration_epoch()) {
    remove_pending_epoch();
  } else if (settings) {
    open_pending_epoch().reconcile();
    open_pending_epoch().get_writer().compact();
  }
}

bool EpochManager::remove_files_if_unused() {
  const auto rows = writer_->get_snapshot()->rows;
  if (rows->counters.change_count > 0 || !rows->get_resume_tokens().empty() ||
      rows->get_settings().epoch > 0 || read_pending_settings()) {
    return false;
  }
  try {
    writer_->check_usable();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::stale_handle) throw;
    return false;  // The files at the path belong to another database.
  }
  writer_->retire();
  directory_.remove_database_files();
  return true;
}

void EpochManager::close() {
  const auto pending_epoch = std::move(pending_epoch_);
  try {
    writer_->close();
    if (pending_epoch) pending_epoch->get_writer().close();
  } catch (const Error& error) {
    // The user deleted or moved the database, so there is nothing left to checkpoint.
    if (error.code() != ErrorCode::stale_handle) throw;
  }
}

}  // namespace bitsieve
