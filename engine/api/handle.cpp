#include "engine/api/handle.hpp"

#include <experimental/scope>
#include <thread>

#include "engine/base/process.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/io/cpu_limit.hpp"
#include "engine/schema/validation.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {

Handle::Handle(const Path& path, const OpenOptions& options, const Environment& environment)
    : path_(resolve_database_path(path)),
      model_(options.model),
      thread_count_(options.threads != 0 ? options.threads : count_usable_cpus()),
      fork_generation_(get_fork_generation()),
      result_cache_(options.result_cache_bytes) {
  check_options(options);
  may_remove_directory_ =
      options.remove_if_unused && environment.file_system.get_path_kind(path_) == PathKind::missing;
  const DatabaseDirectory& directory =
      directory_.emplace(open_database_directory(environment.file_system, path_, options));
  std::shared_ptr<void> lock;
  if (!options.readonly) {
    lock = directory.get_handle().lock();
    if (options.dim && !contains_database(directory)) {
      create_database(directory, make_settings(options), nullptr);
      may_remove_files_ = options.remove_if_unused;
    }
  }
  const Settings settings = Manifest::read(directory).settings;
  check_options_match_settings(options, settings, path_);
  dim_ = settings.dim;
  model_binding_.bind(settings);

  if (options.readonly) {
    reader_recovery_ =
        std::make_unique<Recovery>(directory, GraphMemory::mapped, options.rescore_memory_bytes);
    reader_snapshot_ = std::make_shared<Snapshot>(reader_recovery_->get_snapshot());
  } else {
    OpenOptions resolved_options = options;
    resolved_options.threads = thread_count_;
    epoch_manager_ = std::make_unique<EpochManager>(directory, std::move(lock), resolved_options,
                                                    environment.has_background_threads);
  }
}

bool Handle::is_inherited_by_fork() const { return get_fork_generation() != fork_generation_; }

std::size_t Handle::get_dim() {
  if (!close_request_.stop_requested() && !is_inherited_by_fork())
    dim_ = begin_read().get_settings().dim;
  return dim_;
}

void Handle::check_open() const {
  if (close_request_.stop_requested()) throw_invalid_argument("{} is closed", path_.string());
}

Handle::OpenGuard Handle::acquire_open_guard() {
  if (is_inherited_by_fork()) {
    throw_invalid_argument(
        "this handle of {} was opened before a fork: open the database again in this process",
        path_.string());
  }
  check_open();  // Checked before locking too, so that continuous calls cannot starve `close`.
  std::shared_lock lock(mutex_, std::defer_lock);
  if (!mutex_.is_held()) lock.lock();
  check_open();
  return lock;
}

Handle::CallGuard Handle::begin_read() {
  auto open_guard = acquire_open_guard();
  if (epoch_manager_) {
    auto writer = epoch_manager_->get_writer();
    writer->check_path_periodically();
    return {std::move(open_guard), writer->get_snapshot(), epoch_manager_.get(), {}, {},
            std::move(writer)};
  }
  CallGuard guard = refresh_reader_snapshot(std::move(open_guard));
  // After a migration, the caller's queries would come from the wrong model.
  if (model_) check_options_match_settings({.model = model_}, guard.get_settings(), path_);
  return guard;
}

Handle::CallGuard Handle::refresh_reader_snapshot(OpenGuard open_guard) {
  if (!open_guard.owns_lock()) {
    // A nested call cannot update the snapshot that the outer call is using.
    if (!reader_snapshot_) {
      throw_invalid_argument("a callback cannot read {} while it is being loaded", path_.string());
    }
    return {std::move(open_guard), reader_snapshot_};
  }
  if (reader_snapshot_ && reader_recovery_->is_current())
    return {std::move(open_guard), reader_snapshot_};
  // One refresh suffices even if the writer keeps committing, because later commits are concurrent
  // with this call.
  do {
    open_guard.unlock();
    {
      const std::lock_guard exclusive_lock(mutex_);
      check_open();
      if (!reader_snapshot_ || !reader_recovery_->is_current()) {
        reader_snapshot_ = nullptr;
        reader_recovery_->catch_up();
        reader_recovery_->is_current();  // Throws if the replayed log has been replaced.
        reader_snapshot_ = std::make_shared<Snapshot>(reader_recovery_->get_snapshot());
      }
    }
    open_guard.lock();
    check_open();
  } while (!reader_snapshot_);  // Repeats if another thread's refresh failed meanwhile.
  return {std::move(open_guard), reader_snapshot_};
}

Handle::CallGuard Handle::begin_write() {
  CallGuard guard = begin_epoch_call();
  guard.write_lock = guard.epoch_manager->lock_for_write();
  guard.writer = guard.epoch_manager->get_writer();
  return guard;
}

Handle::CallGuard Handle::begin_vector_write(std::optional<std::uint64_t> expected_model) {
  if (!expected_model)
    expected_model =
        begin_epoch_call().epoch_manager->get_writer()->get_settings().get_model_version();
  CallGuard guard = begin_write();
  model_binding_.check(guard.writer->get_settings(), expected_model);
  return guard;
}

Handle::CallGuard Handle::begin_maintenance() {
  CallGuard guard = begin_epoch_call();
  guard.maintenance_lock = guard.epoch_manager->lock_for_maintenance();
  guard.writer = guard.epoch_manager->get_writer();
  return guard;
}

Handle::CallGuard Handle::begin_epoch_call() {
  auto open_guard = acquire_open_guard();
  if (!epoch_manager_) throw_invalid_argument("{} is open read-only", path_.string());
  epoch_manager_->get_writer()->check_path_periodically();
  return {std::move(open_guard), nullptr, epoch_manager_.get()};
}

// Polling cannot starve, because new calls are rejected before they request the mutex.
std::unique_lock<Handle::Mutex> Handle::wait_for_running_calls() {
  const ProgressPhase phase("waiting", 0);
  const std::experimental::scope_fail defer_close([this] { is_close_deferred_ = true; });
  while (!mutex_.try_lock()) {
    phase.report(0);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {mutex_, std::adopt_lock};
}

void Handle::close() {
  if (is_inherited_by_fork()) return;
  close_request_.request_stop();
  if (mutex_.is_held()) {
    is_close_deferred_ = true;
    return;
  }
  const auto lock = wait_for_running_calls();
  reader_snapshot_ = nullptr;
  reader_recovery_ = nullptr;
  directory_.reset();
  const auto epoch_manager = std::move(epoch_manager_);
  if (!epoch_manager) return;
  if (!may_remove_files_ || !epoch_manager->remove_files_if_unused()) return epoch_manager->close();
  if (may_remove_directory_)
    epoch_manager->get_directory().get_file_system().remove_empty_directory(path_);
}

void Handle::finish_deferred_close() {
  if (is_close_deferred_ && !mutex_.is_held() && is_close_deferred_.exchange(false)) {
    const Monitor null_monitor(nullptr);
    close();
  }
}

}  // namespace bitsieve
