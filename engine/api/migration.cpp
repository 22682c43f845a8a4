#include "bitsieve/migration.hpp"

#include "engine/api/calls.hpp"
#include "engine/epoch/migration_steps.hpp"
#include "engine/evaluation/measure.hpp"
#include "engine/quantize/scale.hpp"

namespace bitsieve {
namespace {

/// Gives one call exclusive access to the migration in progress.
struct MigrationGuard {
  /// Throws if there is no migration, or if `expected_id` is set and identifies a different one.
  MigrationGuard(Handle& handle, std::optional<std::uint64_t> expected_id)
      : call_guard(handle.begin_epoch_call()),
        claim(call_guard.epoch_manager->claim_pending_epoch()),
        pending_epoch(open_migration(*call_guard.epoch_manager, expected_id)) {}

  /// Releases the exclusive access, and returns a guard with a snapshot of the pending epoch.
  Handle::CallGuard release_for_read() && {
    pending_epoch.reconcile();
    call_guard.snapshot = pending_epoch.get_writer().get_snapshot();
    pending_epoch.get_writer().notify_query(*call_guard.snapshot);
    claim.unlock();
    return std::move(call_guard);
  }

  Handle::CallGuard call_guard;
  std::unique_lock<EpochManager::PendingEpochMutex> claim;
  PendingEpoch& pending_epoch;
};

}  // namespace

void validate_next_vectors(Handle& handle, const Batch& batch) {
  const MigrationGuard migration_guard(handle, std::nullopt);
  check_vectors(batch.next_vectors, batch.ids.size(), "next vector",
                migration_guard.pending_epoch.get_settings());
  check_vector_lengths(
      *migration_guard.pending_epoch.get_writer().get_snapshot()->vector_index.codebook,
      batch.next_vectors);
}

void upsert_into_both_epochs(Handle& handle, WriteRequest& request, const WriteOptions& options) {
  const Batch& batch = *request.batch;
  const MigrationGuard migration_guard(handle, std::nullopt);
  const auto call_guard = handle.begin_vector_write(options.expected_model);
  check_batch(batch, call_guard.writer->get_settings());
  check_vectors(batch.next_vectors, batch.ids.size(), "next vector",
                migration_guard.pending_epoch.get_settings());
  check_vector_lengths(
      *migration_guard.pending_epoch.get_writer().get_snapshot()->vector_index.codebook,
      batch.next_vectors);
  call_guard.writer->write(request);
  migration_guard.pending_epoch.write_current_rows(batch.ids, request.versions, batch.next_vectors);
}

Migration::Migration(std::shared_ptr<Handle> handle, std::uint64_t database_id, std::size_t dim)
    : handle_(std::move(handle)), database_id_(database_id), dim_(dim) {}

std::size_t Migration::remaining() const {
  return run_call(handle_, [&](Handle& handle) {
    if (const auto call_guard = handle.begin_epoch_call();
        call_guard.epoch_manager->is_reentered()) {
      return call_guard.epoch_manager->get_last_pending_row_count();
    }
    const MigrationGuard migration_guard(handle, database_id_);
    migration_guard.pending_epoch.reconcile();
    return migration_guard.pending_epoch.get_pending_row_count();
  });
}

Pending Migration::pending(std::size_t count) {
  return run_call(handle_, [&](Handle& handle) {
    if (count == 0) throw_invalid_argument("count must be at least 1, got 0");
    const MigrationGuard migration_guard(handle, database_id_);
    return read_pending_rows(migration_guard.pending_epoch, count);
  });
}

std::size_t Migration::put(const Pending& rows, std::span<const float> vectors) {
  return run_call(handle_, [&](Handle& handle) {
    const MigrationGuard migration_guard(handle, database_id_);
    if (rows.versions.size() != rows.ids.size()) {
      throw_invalid_argument("there are {} ids but {} versions", rows.ids.size(),
                             rows.versions.size());
    }
    check_vectors(vectors, rows.ids.size(), "vector", migration_guard.pending_epoch.get_settings());
    return migration_guard.pending_epoch.write_current_rows(rows.ids, rows.versions, vectors);
  });
}

Hits Migration::search(std::span<const float> query, const SearchOptions& options) const {
  return run_call(handle_, [&](Handle& handle) {
    const auto call_guard = MigrationGuard(handle, database_id_).release_for_read();
    check_queries(query, true, call_guard.get_settings());
    QueryMeter unused_meter;
    return create_executor(call_guard, options, unused_meter).search_nearest(query);
  });
}

Evaluation Migration::evaluate(const EvaluateOptions& options) const {
  return run_long_call(handle_, [&](Handle& handle) {
    return evaluate_snapshot(handle, MigrationGuard(handle, database_id_).release_for_read(),
                             options);
  });
}

double Migration::overlap(std::size_t k) const {
  return run_long_call(handle_, [&](Handle& handle) {
    check_options(SearchOptions{.k = k});
    const auto source_guard = handle.begin_read();
    const auto target_guard = MigrationGuard(handle, database_id_).release_for_read();
    return measure_neighbour_overlap(*target_guard.snapshot, *source_guard.snapshot, k,
                                     handle.get_thread_count());
  });
}

void Migration::commit() {
  run_call(handle_, [&](Handle& handle) {
    const MigrationGuard migration_guard(handle, database_id_);
    commit_migration(*migration_guard.call_guard.epoch_manager, migration_guard.pending_epoch);
  });
}

void Migration::abort() {
  run_call(handle_, [&](Handle& handle) {
    MigrationGuard(handle, database_id_).call_guard.epoch_manager->remove_pending_epoch();
  });
}

}  // namespace bitsieve
