#include "engine/api/calls.hpp"

#include "engine/evaluation/measure.hpp"

namespace bitsieve {

QueryExecutor create_executor(const Handle::CallGuard& guard, const SearchOptions& options,
                              QueryMeter& meter) {
  check_options(options);
  if (guard.writer != nullptr && !options.ef && !options.exact && !options.scan) {
    guard.writer->notify_query(*guard.snapshot);
  }
  return {*guard.snapshot, Filter::parse(options.where), options, meter};
}

Evaluation evaluate_snapshot(Handle& handle, const Handle::CallGuard& guard,
                             const EvaluateOptions& options) {
  const Snapshot& snapshot = *guard.snapshot;
  check_options(options, guard.get_settings(),
                snapshot.rows->size() > 0 ? snapshot.rows->counters.id_kind : IdKind::unset);
  const QuerySample sample = QuerySample::from_queries_or_rows(*snapshot.rows, options.queries);
  const auto [ground_truth, was_cached] = handle.get_ground_truth_cache().get_or_compute(
      snapshot, sample, options.search, handle.get_thread_count(), options.truth_cache);
  Evaluation evaluation = measure_search(snapshot, snapshot, sample, *ground_truth, options);
  evaluation.truth_was_cached = was_cached;
  return evaluation;
}

}  // namespace bitsieve
