#include "engine/evaluation/calibrate.hpp"

#include <algorithm>
#include <cmath>

#include "engine/evaluation/calibration_sample.hpp"
#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// A recall curve ends at the first `ef` that reaches this recall.
constexpr double max_calibrated_recall = 0.999;
constexpr double ef_growth_factor = 1.5;
/// Keeping the beam sorted costs `ef * ef` divided by this, in the units of `compute_query_cost`.
constexpr double beam_cost_divisor = 200;
/// Reading an original costs as much as reading this many rescore vectors.
constexpr std::size_t rescore_rows_per_original = 4;

using SampleQuery = CalibrationSample::SampleQuery;

/// The result of one sample query's graph search at the current `ef`.
struct SearchMeasurement {
  double recall = 0;
  /// The cost in the units of `compute_query_cost`, or 0 if the search was skipped.
  double cost = 0;
};

/// Recall compares scores, not row ids, so that any of several tied rows counts as correct.
SearchMeasurement measure_sample_query(const SampleQuery& sample_query, const Snapshot& snapshot,
                                       std::size_t k, std::size_t ef) {
  Query query = sample_query.query;
  query.k = k + sample_query.near_duplicate_count;
  query.ef = ef + sample_query.near_duplicate_count;
  const auto matches =
      Searcher::get_thread_instance().run(snapshot, Selection(*snapshot.rows), query);
  const auto found_count = std::count_if(matches.begin(), matches.end(), [&](const Match& match) {
    return !is_better_score(snapshot.vector_index.codebook->get_metric(),
                            sample_query.ground_truth.at(query.k - 1), match.score);
  });
  const SearchStats& stats = Searcher::get_thread_instance().get_stats();
  const std::size_t scanned_count = Searcher::get_thread_instance().get_partition_code_count();
  // Every plan reads about k originals, so only the reads beyond 2 k count toward the cost.
  const std::size_t extra_original_count =
      stats.originals.rows - std::min(stats.originals.rows, 2 * query.k);
  return {
      std::max(0.0, static_cast<double>(found_count) -
                        static_cast<double>(sample_query.near_duplicate_count)) /
          static_cast<double>(k),
      compute_query_cost(scanned_count, stats.codes.rows - scanned_count,
                         stats.rescore.rows + rescore_rows_per_original * extra_original_count) +
          static_cast<double>(ef * ef) / beam_cost_divisor};
}

Calibration::Point summarize_measurements(std::span<const SampleQuery> sample_queries,
                                          std::span<const SearchMeasurement> measurements,
                                          std::size_t ef) {
  const auto count = static_cast<double>(std::count_if(
      sample_queries.begin(), sample_queries.end(),
      [](const SampleQuery& sample_query) { return !sample_query.is_in_duplicate_cluster; }));
  double mean = 0;
  double mean_square = 0;
  double cost = 0;
  double search_count = 0;
  for (const SearchMeasurement& measurement : measurements) {
    mean += measurement.recall / count;
    mean_square += measurement.recall * measurement.recall / count;
    cost += measurement.cost;
    search_count += measurement.cost > 0 ? 1 : 0;
  }
  // The addend `0.25 / count` accounts for failures that are too rare to occur in the sample.
  const double variance = std::max(0.0, mean_square - mean * mean) + 0.25 / count;
  return {static_cast<float>(ef), std::min(1.0F, static_cast<float>(mean)),
          static_cast<float>(std::sqrt(variance / count)), static_cast<float>(cost / search_count)};
}

Calibration::Curve measure_recall_curve(const Snapshot& snapshot,
                                        std::span<const SampleQuery> sample_queries, std::size_t k,
                                        ThreadPool& pool,
                                        const std::function<void()>& check_cancelled) {
  const std::size_t row_count = snapshot.rows->size();
  const double scan_cost = compute_scan_cost(snapshot.rows->get_settings(), row_count, k);
  QueryProgress progress("measuring graph search", 0);
  std::vector<SearchMeasurement> measurements(sample_queries.size());
  Calibration::Curve curve{k, {}};
  for (std::size_t ef = std::max<std::size_t>(k, 4); ef < row_count;
       ef = static_cast<std::size_t>(std::ceil(static_cast<double>(ef) * ef_growth_factor))) {
    progress.run_tasks(pool, sample_queries.size(), 0, [&](std::size_t i, std::size_t) {
      check_cancelled();
      measurements[i].cost = 0;
      // Recall does not decrease with `ef`, so a query with recall 1 is not repeated.
      if (measurements[i].recall < 1 && !sample_queries[i].is_in_duplicate_cluster)
        measurements[i] = measure_sample_query(sample_queries[i], snapshot, k, ef);
    });
    progress.report(curve.points.size());
    const auto& point =
        curve.points.emplace_back(summarize_measurements(sample_queries, measurements, ef));
    if (point.recall >= max_calibrated_recall || ef_growth_factor * point.cost > scan_cost) break;
  }
  return curve;
}

/// Returns the ratio of linked nodes to live ones.
float compute_beam_inflation(const VectorIndex& index) {
  std::size_t linked_count = index.live_nodes.size();
  for (std::size_t node = 0; node < index.live_nodes.get_limit(); ++node) {
    const NodeId node_id = to_node_id(node);
    linked_count += !index.live_nodes.accepts(node_id) && index.graph->is_linked(node_id) ? 1 : 0;
  }
  return static_cast<float>(linked_count) / static_cast<float>(index.live_nodes.size());
}

}  // namespace

Calibration calibrate_search(const Snapshot& snapshot, ThreadPool& pool,
                             const std::stop_token& stop_token) {
  const auto check_cancelled = [&] {
    if (stop_token.stop_requested() || snapshot.is_graph_outdated())
      throw_error(ErrorCode::cancelled, "calibration was stopped");
  };
  const auto& tuning = snapshot.vector_index.calibration->tuning;
  const float beam_inflation = compute_beam_inflation(snapshot.vector_index);
  std::set<std::size_t> k_values{1, 10, 100};
  if (tuning && tuning->k < snapshot.rows->size() / 4) k_values.insert(tuning->k);
  const CalibrationSample sample_queries(snapshot, k_values, pool, check_cancelled);

  Calibration calibration{snapshot.rows->size(),
                          snapshot.rows->counters.change_count,
                          {},
                          tuning,
                          sample_queries.compute_max_distortion(),
                          snapshot.vector_index.compute_ordered_fraction()};
  Snapshot measured_snapshot = snapshot;
  measured_snapshot.vector_index.calibration = std::make_shared<Calibration>(calibration);
  for (const std::size_t k : k_values) {
    calibration.curves.push_back(measure_recall_curve(
        measured_snapshot, sample_queries.get_queries_for_k(k), k, pool, check_cancelled));
    // A beam also holds the deleted nodes that it passes, which raises its recall only until they
    // are reclaimed. The curve must still hold then.
    for (Calibration::Point& point : calibration.curves.back().points) point.ef *= beam_inflation;
  }
  return calibration;
}

}  // namespace bitsieve
