#include "engine/maintenance/epoch_writer.hpp"

#include <algorithm>
#include <numeric>

#include "engine/base/process.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/maintenance/centroid_eraser.hpp"

namespace bitsieve {
namespace {

// Every query scans the unlinked rows, so a write waits until few remain. A large batch may leave
// more, so that the linking thread has work while the next batch is written.
constexpr std::size_t min_unlinked_row_limit = 2048;
constexpr std::size_t max_unlinked_row_limit = 16'384;

/// Returns the recovered snapshot, without the deleted rows in its queue: `RowIdAllocator` frees
/// their row ids.
Snapshot make_initial_snapshot(const Recovery& recovery) {
  Snapshot snapshot = recovery.get_snapshot();
  snapshot.vector_index.unlinked_rows = UnlinkedRowQueue();
  for (const UnlinkedRow& row : recovery.get_snapshot().vector_index.unlinked_rows.get_rows()) {
    if (snapshot.rows->is_live(row.location)) snapshot.vector_index.unlinked_rows.push(row);
  }
  auto rows = std::make_shared<RowTable>(*snapshot.rows);
  rows->centroid_lease = std::make_shared<Lease>();
  snapshot.rows = std::move(rows);
  return snapshot;
}

}  // namespace

EpochWriter::EpochWriter(const Recovery& recovery, const OpenOptions& options, WriterMode mode)
    : directory_(recovery.get_directory()),
      has_background_threads_(mode.has_background_threads),
      is_rebuild_target_(mode.is_rebuild_target),
      next_version_(generate_random_number()),
      initial_snapshot_(make_initial_snapshot(recovery)),
      row_id_allocator_(initial_snapshot_),
      publisher_(std::move(initial_snapshot_)),
      committer_(recovery, options, publisher_, row_id_allocator_),
      indexer_(publisher_, options.threads, is_rebuild_target_,
               [this] { checkpoint_task_.wake(); }),
      checkpointer_(recovery, {publisher_, committer_, indexer_, row_id_allocator_},
                    options.write_buffer_bytes),
      linking_task_([this](const std::stop_token&) { return run_linking_step(); },
                    has_background_threads_),
      checkpoint_task_([this](const std::stop_token&) { return checkpointer_.run_if_due(); },
                       has_background_threads_),
      calibrator_(publisher_, indexer_, options.threads, has_background_threads_,
                  [this] { linking_task_.wake(); }) {
  const auto snapshot = get_snapshot();
  if (snapshot->vector_index.unlinked_rows.size() > 0) linking_task_.wake();
  if (snapshot->rows->get_buffers().size() > 1 ||
      is_reordering_due(*snapshot, indexer_, ReorderingPolicy::background))
    checkpoint_task_.wake();
}

EpochWriter::~EpochWriter() { stop_tasks(); }

bool EpochWriter::run_linking_step() {
  if (indexer_.run_step()) return true;
  if (is_reordering_due(*get_snapshot(), indexer_, ReorderingPolicy::background))
    checkpoint_task_.wake();
  return false;
}

void EpochWriter::stop_tasks() {
  calibrator_.get_task().stop();
  checkpoint_task_.stop();
  linking_task_.stop();
}

void EpochWriter::finish_bulk_copy() {
  is_rebuild_target_ = false;
  linking_task_.wake();
}

void EpochWriter::check_path_periodically() {
  // The interval is shorter than the creation of another database, and long enough that the check
  // adds less than 1% to a search.
  constexpr std::chrono::microseconds check_interval{200};
  const auto now = std::chrono::steady_clock::now();
  if (now < next_path_check_.load(std::memory_order_relaxed)) return;
  const auto log = get_snapshot()->rows->get_buffers().back();
  // The engine itself removes a log only after a newer log or epoch has replaced it.
  if (!log->get_log().is_at_path() && !is_retired_ &&
      get_snapshot()->rows->get_buffers().back() == log) {
    directory_.throw_stale_handle();
  }
  next_path_check_.store(now + check_interval, std::memory_order_relaxed);
}

void EpochWriter::check_compaction() const {
  if (const auto error = checkpointer_.get_compaction_error()) std::rethrow_exception(error);
}

std::optional<std::string> EpochWriter::get_background_error() {
  for (const auto& error : {checkpoint_task_.get_error(), checkpointer_.get_compaction_error(),
                            linking_task_.get_error(), calibrator_.get_task().get_error()}) {
    if (error) return get_message(error);
  }
  return std::nullopt;
}

void EpochWriter::retire() {
  is_retired_ = true;
  committer_.disable_writes();
  stop_tasks();
}

void EpochWriter::write(WriteRequest& request) {
  if (request.batch != nullptr && request.versions.empty()) {
    request.versions.resize(request.batch->ids.size());
    std::iota(request.versions.begin(), request.versions.end(),
              next_version_.fetch_add(request.versions.size()));
  }
  // Overdue maintenance runs before the commit, so that its failure rejects the write instead of
  // being reported for a write that is already durable.
  if (committer_.is_log_full()) {
    checkpointer_.switch_log_if_full();
    checkpoint_task_.wake();
  }
  const auto limit_unlinked_rows = [this](std::size_t max_count) {
    const UnlinkedRowQueue unlinked_rows = get_snapshot()->vector_index.unlinked_rows;
    if (unlinked_rows.size() > max_count)
      indexer_.link_until(unlinked_rows.get_enqueued_count() - max_count);
  };
  limit_unlinked_rows(max_unlinked_row_limit);
  calibrator_.apply_backpressure();
  committer_.commit(request);

  linking_task_.wake();
  try {
    if (committer_.is_log_full() && get_snapshot()->rows->get_buffers().size() == 1) {
      checkpointer_.switch_log_if_full();
      checkpoint_task_.wake();
    }
    const std::size_t batch_size = request.batch != nullptr ? request.batch->ids.size() : 0;
    limit_unlinked_rows(std::clamp(batch_size, min_unlinked_row_limit, max_unlinked_row_limit));
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The write is committed. The next write repeats this step first, and throws its error.
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // As above: the write is committed, and the next write repeats this step.
  }
  if (!is_rebuild_target_) calibrator_.notify_write(*get_snapshot());
  if (!has_background_threads_) {
    for (BackgroundTask* task : {&checkpoint_task_, &linking_task_, &calibrator_.get_task()})
      task->run_if_woken();
  }
}

void EpochWriter::notify_query(const Snapshot& snapshot) {
  if (snapshot.vector_index.graph->is_reclamation_requested) linking_task_.wake();
  calibrator_.notify_query(snapshot);
}

void EpochWriter::finish_maintenance(bool should_reclaim_all) {
  committer_.check_usable();
  indexer_.finish_indexing(should_reclaim_all);
  linking_task_.clear_error();
}

// A reordering changes the recall at each `ef`, so it precedes the calibration.
void EpochWriter::checkpoint() {
  finish_maintenance(false);
  if (is_reordering_due(*get_snapshot(), indexer_, ReorderingPolicy::thorough)) {
    const auto suspension = calibrator_.suspend();
    checkpointer_.run_checkpoint(GraphSaver::Mode::consolidated);
  }
  calibrator_.refresh();
  checkpointer_.run_checkpoint(GraphSaver::Mode::consolidated);
  checkpoint_task_.clear_error();
}

void EpochWriter::tune(std::shared_ptr<const TuningQueries> tuning) {
  // The long steps, which can be cancelled, come before the new calibration is published.
  committer_.check_usable();
  indexer_.finish_indexing(false);
  checkpointer_.run_checkpoint(GraphSaver::Mode::consolidated);
  calibrator_.set_tuning(std::move(tuning));
  const Monitor null_monitor(nullptr);
  checkpointer_.run_checkpoint(GraphSaver::Mode::incremental);
}

void EpochWriter::compact() {
  {
    // The eraser tracks centroids by index. The lock and the commit in progress may predate the
    // suspension, so both are awaited.
    const auto codebook = get_snapshot()->vector_index.codebook;
    ++codebook->reuse_suspension_count;
    const std::experimental::scope_exit resume_reuse([&] { --codebook->reuse_suspension_count; });
    {
      const Indexer::GraphLock lock(indexer_);
    }
    committer_.check_usable();
    erase_unsupported_centroids(*this);
  }
  finish_maintenance(true);
  {
    const auto suspension = calibrator_.suspend();
    checkpointer_.compact();
  }
  calibrator_.refresh();
  checkpointer_.run_checkpoint(GraphSaver::Mode::incremental);
  checkpoint_task_.clear_error();
}

void EpochWriter::close() {
  calibrator_.get_task().stop();
  // With `Durability::process`, closing must make the writes durable even if the checkpoint fails,
  // so the log is synced first.
  committer_.sync("a checkpoint");
  checkpoint();
  stop_tasks();
}

}  // namespace bitsieve
