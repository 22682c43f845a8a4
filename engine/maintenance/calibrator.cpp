#include "engine/maintenance/calibrator.hpp"

#include "engine/base/progress_phase.hpp"
#include "engine/evaluation/calibrate.hpp"

namespace bitsieve {
namespace {

// A calibration costs about as much as a thousand scans. The strict staleness limit applies when
// queries depend on it and before a checkpoint. Otherwise the lax limit applies.
constexpr double strict_max_staleness = 0.2;
constexpr double lax_max_staleness = 2.5;
/// A write schedules a calibration only if the table has at least this many rows.
constexpr std::size_t min_rows_for_idle_calibration = 65'536;

std::size_t count_unused_row_ids(const RowTable& rows) {
  return rows.counters.row_id_limit - rows.size();
}

bool needs_calibration(const Snapshot& snapshot, double max_staleness) {
  const Calibration& calibration = *snapshot.vector_index.calibration;
  // A calibration of unordered nodes overstates the `ef` that ordered ones need.
  const double ordered_gain =
      snapshot.vector_index.compute_ordered_fraction() - calibration.ordered_fraction;
  return snapshot.rows->size() >= min_calibrated_rows &&
         std::max(calibration.compute_staleness(*snapshot.rows), ordered_gain / 2) > max_staleness;
}

/// Runs `calibrate`, which is cancelled if other threads delete so many rows meanwhile that its
/// result would be stale. Only a cancellation by the thread's Monitor propagates.
template <typename Calibrate>
void ignore_outdated_calibration(Calibrate calibrate) {
  try {
    calibrate();
  } catch (const CancelledError&) {
    throw;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::cancelled) throw;
  }
}

}  // namespace

Calibrator::Calibrator(SnapshotPublisher& publisher, Indexer& indexer, std::size_t thread_count,
                       bool has_thread, std::function<void()> on_published)
    : publisher_(publisher),
      indexer_(indexer),
      thread_count_(thread_count),
      on_published_(std::move(on_published)),
      task_(
          [this](const std::stop_token& stop) {
            calibrate_if_stale(is_requested_by_query_ ? strict_max_staleness : lax_max_staleness, 1,
                               stop);
            return false;
          },
          has_thread) {}

void Calibrator::notify_query(const Snapshot& snapshot) {
  if (needs_calibration(snapshot, strict_max_staleness) && !is_requested_by_query_.exchange(true)) {
    task_.wake();
  }
}

void Calibrator::notify_write(const Snapshot& snapshot) {
  if (snapshot.rows->size() >= min_rows_for_idle_calibration &&
      needs_calibration(snapshot, lax_max_staleness)) {
    task_.wake();
  }
}

void Calibrator::apply_backpressure() {
  if (count_unused_row_ids(*publisher_.get()->rows) <= max_unused_row_id_count_) return;
  const auto lock = mutex_.lock_cancellably();
}

void Calibrator::refresh() {
  ignore_outdated_calibration(
      [this] { calibrate_if_stale(strict_max_staleness, thread_count_, {}); });
  task_.clear_error();
}

void Calibrator::set_tuning(std::shared_ptr<const TuningQueries> tuning) {
  {
    const auto lock = mutex_.lock_cancellably();
    const auto postponement = indexer_.postpone_reclamation();
    Snapshot tuned_snapshot = *publisher_.get();
    tuned_snapshot.vector_index.calibration =
        std::make_shared<Calibration>(Calibration{.tuning = std::move(tuning)});
    if (needs_calibration(tuned_snapshot, strict_max_staleness)) {
      ignore_outdated_calibration([&] {
        tuned_snapshot.vector_index.calibration =
            measure_calibration(tuned_snapshot.vector_index.calibration->tuning, thread_count_, {});
      });
    }
    publisher_.update([&](Snapshot& next_snapshot) {
      next_snapshot.vector_index.calibration = tuned_snapshot.vector_index.calibration;
    });
  }
  on_published_();
}

void Calibrator::calibrate_if_stale(double max_staleness, std::size_t thread_count,
                                    const std::stop_token& stop) {
  {
    const auto lock = mutex_.lock_cancellably();
    const std::experimental::scope_exit clear_request([this] { is_requested_by_query_ = false; });
    const auto postponement = indexer_.postpone_reclamation();
    if (!needs_calibration(*publisher_.get(), max_staleness)) return;
    auto tuning = publisher_.get()->vector_index.calibration->tuning;
    const auto calibration = measure_calibration(std::move(tuning), thread_count, stop);
    publisher_.update(
        [&](Snapshot& next_snapshot) { next_snapshot.vector_index.calibration = calibration; });
  }
  on_published_();
}

std::shared_ptr<const Calibration> Calibrator::measure_calibration(
    std::shared_ptr<const TuningQueries> tuning, std::size_t thread_count,
    const std::stop_token& stop) {
  mutex_.assert_held();
  const std::experimental::scope_exit end_backpressure(
      [this] { max_unused_row_id_count_ = max_row_ids; });
  std::uint64_t enqueued_count = 0;
  {
    const auto snapshot = publisher_.get();
    max_unused_row_id_count_ = count_unused_row_ids(*snapshot->rows) + snapshot->rows->size() / 20;
    enqueued_count = snapshot->vector_index.unlinked_rows.get_enqueued_count();
  }
  indexer_.link_until(enqueued_count);
  // Every query scans the unlinked rows, which would overstate the recall of the graph, so those of
  // later writes are omitted.
  Snapshot source = *publisher_.get();
  auto rows = std::make_shared<RowTable>(*source.rows);
  for (const UnlinkedRow& row : source.vector_index.unlinked_rows.get_rows())
    rows->remove(row.row_id);
  if (rows->size() < min_calibrated_rows / 2)
    throw_error(ErrorCode::cancelled, "the rows of the calibration were deleted");
  source.rows = std::move(rows);
  source.vector_index.unlinked_rows = UnlinkedRowQueue();
  source.vector_index.calibration =
      std::make_shared<Calibration>(Calibration{.tuning = std::move(tuning)});
  ThreadPool pool(thread_count);
  return std::make_shared<Calibration>(calibrate_search(source, pool, stop));
}

}  // namespace bitsieve
