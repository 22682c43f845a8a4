#include "engine/epoch/rebuild.hpp"

#include <algorithm>
#include <chrono>

#include "engine/base/progress_phase.hpp"
#include "engine/epoch/rebuild_start.hpp"
#include "engine/evaluation/measure.hpp"
#include "engine/integrity/integrity.hpp"
#include "engine/sizing/footprint.hpp"
#include "engine/sizing/sampling.hpp"
#include "engine/sizing/stats.hpp"
#include "engine/sizing/trials.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t rows_per_write = 2048;
constexpr std::size_t bytes_per_write = 16 << 20;
/// `copy_concurrent_writes` stops once at most this many rows are pending. The epoch switch copies
/// the remaining rows while writes are blocked.
constexpr std::size_t max_rows_at_switch = 256;
/// The number of rows that a dry run samples.
constexpr std::size_t dry_run_rows = 20'000;

/// Thrown if the new index does not reach `min_recall`.
class InsufficientRecallError : public Error {
 public:
  using Error::Error;
};

class RebuildJob {
 public:
  RebuildJob(EpochManager& epoch_manager, const RebuildOptions& options, std::size_t thread_count,
             std::stop_token stop, RebuildReport& report)
      : thread_count_(thread_count),
        stop_(std::move(stop)),
        epoch_manager_(epoch_manager),
        options_(options),
        plan_(epoch_manager.get_writer()->get_settings(), options),
        report_(report) {}

  void run() {
    plan_.fit_scale(*get_source_snapshot()->rows);
    const bool is_resumed = find_resumable_epoch();
    check_free_space();
    try {
      if (plan_.should_keep_graph && !is_resumed) {
        // The Monitor is disabled, because its callback might write while the maintenance lock is
        // held.
        const Monitor null_monitor(nullptr);
        const auto lock = epoch_manager_.lock_for_maintenance();
        epoch_manager_.get_writer()->checkpoint();
      }
      const auto build = [&] { build_pending_epoch(is_resumed); };
      epoch_manager_.has_background_threads() ? ProgressPhase::run_at_low_priority(build) : build();
      ProgressPhase("switching", 0).report_start();
      epoch_manager_.switch_epoch([this] { copy_concurrent_writes(); },
                                  [this] {
                                    copy_tuning_queries();
                                    copy_pending_rows(false, nullptr);
                                    pending_epoch_->write_rows(*pending_epoch_->reconcile()->rows,
                                                               {}, {});
                                  });
    } catch (const CancelledError&) {
      epoch_manager_.remove_pending_epoch();
      throw;
    } catch (const InsufficientRecallError&) {
      epoch_manager_.remove_pending_epoch();
      throw;
    } catch (...) {
      epoch_manager_.close_pending_epoch();
      epoch_manager_.remove_orphan_files();
      throw;
    }
    report_.kept_graph = plan_.should_keep_graph;
  }

 private:
  std::shared_ptr<const Snapshot> get_source_snapshot() const {
    return epoch_manager_.get_writer()->get_snapshot();
  }

  /// Returns whether an intact pending epoch with the same fingerprint exists. Otherwise removes
  /// any pending epoch of a rebuild. Throws if a migration is in progress.
  bool find_resumable_epoch() {
    const auto pending_settings = epoch_manager_.read_pending_settings();
    if (pending_settings && pending_settings->is_migration_epoch())
      throw_invalid_argument("a migration is in progress: commit or abort it first");
    if (pending_settings &&
        pending_settings->rebuild_fingerprint == plan_.target.rebuild_fingerprint &&
        is_pending_epoch_intact())
      return true;
    epoch_manager_.remove_pending_epoch();
    return false;
  }

  bool is_pending_epoch_intact() const {
    try {
      verify_database(epoch_manager_.get_directory().with_pending_manifest());
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::corruption) throw;
      return false;
    }
  }

  void check_free_space() const {
    const auto source = get_source_snapshot();
    // The margin is for two logs, and for the files that a checkpoint replaces.
    const std::size_t target_bytes = estimate_footprint(*source->rows, plan_.target).disk_bytes +
                                     measure_tier_bytes(*source).metadata_index;
    const std::size_t required_bytes =
        target_bytes + std::min<std::size_t>(target_bytes, (256 << 20) + target_bytes / 5);
    const DatabaseDirectory& directory = epoch_manager_.get_directory();
    const std::size_t available_bytes =
        directory.get_handle().get_free_bytes() + measure_disk_bytes(directory, plan_.target.epoch);
    if (required_bytes > available_bytes) {
      throw_error(ErrorCode::io_error,
                  "the rebuild needs {} MiB of free disk space at {}, but {} MiB are available",
                  (required_bytes >> 20) + 1, directory.get_path().string(), available_bytes >> 20);
    }
  }

  void build_pending_epoch(bool is_resumed) {
    if (!is_resumed) {
      const auto projection = plan_.select_projection(*get_source_snapshot()->rows, options_);
      start_rebuild(epoch_manager_.get_directory(), plan_, projection.get());
    }
    pending_epoch_ = &epoch_manager_.open_pending_epoch(true);
    const std::size_t row_count = pending_epoch_->reconcile()->rows->size();
    report_.resumed_rows = row_count - std::min(row_count, pending_epoch_->get_pending_row_count());
    const ProgressPhase copy_phase("copying", row_count, report_.resumed_rows);
    copy_phase.report_start();
    copy_pending_rows(plan_.should_keep_graph, &copy_phase);
    pending_epoch_->get_writer().finish_bulk_copy();
    copy_concurrent_writes();
    ProgressPhase("indexing", 0).report_start();
    copy_tuning_queries();
    // A resumed rebuild compacts, because `compact` may have been called during the interrupted
    // run.
    is_resumed ? pending_epoch_->get_writer().compact() : pending_epoch_->get_writer().checkpoint();
    copy_concurrent_writes();
    if (options_.min_recall) check_recall(*options_.min_recall);
  }

  /// Copies the pending rows in one pass. If `should_reuse_nodes` is set, copies only those that
  /// can reuse a node of the copied graph.
  void copy_pending_rows(bool should_reuse_nodes, const ProgressPhase* phase) {
    const std::size_t max_row_count =
        std::min(rows_per_write, bytes_per_write / (plan_.target.dim * sizeof(float)));
    const std::size_t row_id_limit = pending_epoch_->reconcile()->rows->counters.row_id_limit;
    for (std::size_t cursor = 0; cursor < row_id_limit;) {
      if (stop_.stop_requested()) {
        throw_error(ErrorCode::cancelled, "{} is closed",
                    epoch_manager_.get_directory().get_path().string());
      }
      const auto source = pending_epoch_->reconcile();
      auto rows = pending_epoch_->get_next_pending_rows(*source->rows, cursor, row_id_limit,
                                                        max_row_count, bytes_per_write);
      const auto node_assignments = should_reuse_nodes
                                        ? assign_reusable_nodes(*source, rows)
                                        : std::vector<WriteRequest::NodeAssignment>{};
      pending_epoch_->write_rows(*source->rows, rows, source->rows->read_vectors(rows),
                                 node_assignments);
      const std::size_t source_row_count = source->rows->size();
      if (phase != nullptr)
        phase->report(source_row_count -
                      std::min(source_row_count, pending_epoch_->get_pending_row_count()));
    }
  }

  /// Removes from `rows` those that cannot reuse a node, and returns the node assignments of the
  /// rest. A row can reuse the node of its row id if that node is linked, has no row in the
  /// pending epoch and has an equal code, even if the node was created for another row.
  std::vector<WriteRequest::NodeAssignment> assign_reusable_nodes(
      const Snapshot& source, std::vector<Location>& rows) const {
    const auto target = pending_epoch_->get_writer().get_snapshot();
    const Graph& graph = *target->vector_index.graph;
    const CodeLayout& layout = graph.get_code_layout();
    std::erase_if(rows, [&](Location location) {
      const RowId row_id = source.rows->get_row_id(location);
      const NodeId source_node = source.vector_index.find_live_node(row_id);
      const NodeId target_node = graph.find_linked_node(row_id);
      return source_node == invalid_node_id || target_node == invalid_node_id ||
             target->rows->is_live(row_id) ||
             std::memcmp(graph.get_code(target_node),
                         source.vector_index.graph->get_code(source_node), layout.bytes) != 0;
    });
    std::vector<WriteRequest::NodeAssignment> node_assignments;
    for (const Location location : rows) {
      const RowId row_id = source.rows->get_row_id(location);
      node_assignments.push_back({row_id, get_centroid_index(layout.read_factors(
                                              graph.get_code(graph.find_node(row_id))))});
    }
    return node_assignments;
  }

  /// Gives the pending epoch the tuning queries of the source, if they differ.
  void copy_tuning_queries() {
    const auto source_tuning = get_source_snapshot()->vector_index.calibration->tuning;
    const auto target_tuning =
        pending_epoch_->get_writer().get_snapshot()->vector_index.calibration->tuning;
    if (source_tuning && target_tuning ? *source_tuning != *target_tuning
                                       : source_tuning != target_tuning)
      pending_epoch_->get_writer().tune(source_tuning);
  }

  /// Copies pending rows while each pass reduces their count by at least a quarter. Concurrent
  /// writers may be as fast as the copy, so the count may never reach zero.
  void copy_concurrent_writes() {
    for (std::size_t previous_count = max_row_ids;;) {
      const std::size_t row_count = pending_epoch_->reconcile()->rows->size();
      const std::size_t pending_count = pending_epoch_->get_pending_row_count();
      if (pending_count <= max_rows_at_switch || pending_count > previous_count / 4 * 3) return;
      previous_count = pending_count;
      const ProgressPhase phase("catching up", row_count,
                                row_count - std::min(row_count, pending_count));
      copy_pending_rows(false, &phase);
    }
  }

  void check_recall(double min_recall) {
    ProgressPhase("measuring", 0).report_start();
    copy_pending_rows(false, nullptr);
    const auto reference = pending_epoch_->reconcile();
    if (reference->rows->size() == 0) return;
    const QuerySample sample = QuerySample::from_queries_or_rows(
        *reference->rows, select_evaluation_queries(options_.queries, *reference));
    // The recall target exceeds `min_recall`, so that a failure is caused by the index and not by
    // the target.
    const EvaluateOptions evaluate_options{
        .search = {.recall = std::max(0.98, (1 + min_recall) / 2)}};
    report_.evaluation = measure_search(
        *pending_epoch_->get_writer().get_snapshot(), *reference, sample,
        compute_ground_truth(*reference, sample, evaluate_options.search, thread_count_),
        evaluate_options);
    if (const double recall = report_.evaluation->overall.recall; recall < min_recall) {
      throw InsufficientRecallError(ErrorCode::invalid_argument,
                                    format_text("the new index has a recall@10 of {:g}, below "
                                                "min_recall {:g}; the database is unchanged",
                                                recall, min_recall),
                                    {"min_recall"});
    }
  }

  std::size_t thread_count_;
  std::stop_token stop_;
  EpochManager& epoch_manager_;
  const RebuildOptions& options_;
  RebuildPlan plan_;
  RebuildReport& report_;
  PendingEpoch* pending_epoch_ = nullptr;
};

double get_seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

RebuildReport estimate_rebuild(const Snapshot& source, const RebuildOptions& options,
                               std::size_t thread_count) {
  const auto start = std::chrono::steady_clock::now();
  const Settings& settings = source.rows->get_settings();
  const RebuildPlan plan(settings, options);
  const auto projection = plan.select_projection(*source.rows, options);
  TrialRunner trials(source, dry_run_rows, options.queries, 10, thread_count);
  const Footprint footprint = estimate_footprint(*source.rows, plan.target);
  Evaluation evaluation = trials.run(plan.target, projection.get());
  Evaluation baseline = trials.run(settings, source.vector_index.codebook->get_projection().get());
  return {.rows = source.rows->size(),
          .index_dim = plan.target.index_dim,
          .rescore = plan.target.rescore,
          .originals = plan.target.originals,
          .dry_run = true,
          .kept_graph = plan.should_keep_graph,
          .elapsed_s = get_seconds_since(start),
          .memory_bytes = footprint.memory_bytes,
          .disk_bytes = footprint.disk_bytes,
          .evaluation = std::move(evaluation),
          .baseline = std::move(baseline)};
}

RebuildReport rebuild_database(EpochManager& epoch_manager, const RebuildOptions& options,
                               std::size_t thread_count, const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  const auto claim = epoch_manager.claim_for_rebuild();
  RebuildReport report;
  RebuildJob(epoch_manager, options, thread_count, stop, report).run();
  const Stats stats =
      collect_stats(epoch_manager.get_directory(), *epoch_manager.get_writer()->get_snapshot());
  report.rows = stats.rows;
  report.index_dim = stats.index_dim;
  report.rescore = stats.rescore;
  report.originals = stats.originals;
  report.memory_bytes = stats.memory_bytes;
  report.disk_bytes = stats.disk_bytes;
  report.elapsed_s = get_seconds_since(start);
  return report;
}

}  // namespace bitsieve
