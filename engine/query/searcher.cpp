#include "engine/query/searcher.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <utility>

#include "engine/base/per_thread.hpp"
#include "engine/query/exact_scan.hpp"
#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// The `Rescorer::Request::deviations` of an approximate search.
constexpr float rescore_deviations = 4;
/// `BeamSettings::max_ties` is the larger of this and k.
constexpr std::size_t min_beam_ties = 16;
/// A filter with at least this selectivity is applied after the graph search (post-filtering). The
/// result is used if at least `min_post_filter_beam_fraction` of the beam passes the filter.
constexpr double min_post_filter_selectivity = 0.97;
constexpr double min_post_filter_beam_fraction = 0.88;
/// The factor on the `ef` that a filter needs if it is independent of the vectors.
constexpr double filtered_ef_margin = 1.2;
/// A search among unordered nodes, which no partition scan helps, needs this multiple of `ef`. It
/// is repeated so if their fraction of the best candidates exceeds that of the calibration by
/// `max_unordered_excess`.
constexpr std::size_t unordered_ef_factor = 2;
constexpr float max_unordered_excess = 0.35F;
/// A graph search polls for cancellation if its `ef`, or its budget under a filter, reaches these
/// values.
constexpr std::size_t min_polled_ef = 8192;
constexpr std::size_t min_polled_budget = std::size_t{1} << 21;

/// Polls for cancellation from within a graph search, which calls `accepts` for each row that may
/// enter the beam.
class PollingFilter final : public NodeFilter {
 public:
  explicit PollingFilter(const SelectedCodes& filter) : filter_(filter) {}

  bool accepts(NodeId node_id) const override {
    counter_.tick();
    return filter_.accepts(node_id);
  }

 private:
  const SelectedCodes& filter_;
  mutable PollCounter counter_{1024};
};

/// Returns the margin, in standard deviations, at which a code's lower bound excludes a true
/// neighbour with probability at most `1 - recall`. It uses the tail bound exp(-z^2 / 2) / 2 of the
/// normal distribution.
float compute_scan_error_margin(double recall) {
  return static_cast<float>(std::sqrt(-2 * std::log(2 * std::clamp(1 - recall, 1e-6, 0.25))));
}

/// Returns the margin, in standard deviations, subtracted from distance estimates before rescoring.
/// It increases with `ef / k`, which indicates a high recall target. Above 500,000 rows it
/// decreases with `row_count`, because any recall then needs a large `ef`, and each additional
/// candidate may cost a disk read.
float compute_graph_error_margin(std::size_t ef, std::size_t k, std::size_t row_count) {
  const float size_factor = std::max(1.0F, static_cast<float>(row_count) / 500'000);
  const float oversampling = static_cast<float>(ef) / static_cast<float>(k) / size_factor;
  return 1.5F + 0.17F * std::log2(std::max(1.0F, oversampling));
}

/// Returns the cost of scanning `selection`: of scoring either its rows, or all rows in order.
double compute_selection_scan_cost(const Selection& selection, std::size_t k) {
  const std::size_t code_cost =
      std::min(scattered_code_cost * selection.size(), selection.get_rows().size());
  return compute_scan_cost(selection.get_rows().get_settings(), selection.size(), k) +
         compute_query_cost(code_cost - selection.size(), 0, 0);
}

/// Returns the calibrated `ef` for `query`, or 0 if a scan costs less.
std::size_t plan_ef(const Snapshot& snapshot, const Selection& selection, const Query& query) {
  const auto find_parameters = [&](std::size_t k) {
    return snapshot.vector_index.calibration->find_search_parameters(k, query.recall,
                                                                     *snapshot.rows);
  };
  auto parameters = find_parameters(query.k);
  if (!parameters) return 0;
  // Under a filter the beam also holds rejected nodes, so the search resembles an unfiltered one
  // for `k / selectivity` rows, which needs a smaller multiple of its k.
  const double selectivity = selection.get_selectivity();
  if (selectivity < min_post_filter_selectivity) {
    const auto wider = find_parameters(
        static_cast<std::size_t>(std::ceil(static_cast<double>(query.k) / selectivity)));
    const double fraction =
        wider ? std::min(1.0, filtered_ef_margin * selectivity * wider->ef / parameters->ef) : 1;
    parameters = {fraction * parameters->ef, fraction * parameters->cost};
  }
  if (parameters->cost >= selectivity * compute_selection_scan_cost(selection, query.k)) return 0;
  return static_cast<std::size_t>(std::ceil(parameters->ef));
}

}  // namespace

bool Searcher::prefers_graph_search(const Snapshot& snapshot, const Selection& selection,
                                    const Query& query) {
  return query.k > 0 && plan_ef(snapshot, selection, query) != 0;
}

Searcher& Searcher::get_thread_instance() {
  auto& searchers = get_per_thread<std::vector<std::unique_ptr<Searcher>>>();
  const std::size_t depth = QueryProgress::get_callback_depth();
  while (searchers.size() <= depth) searchers.push_back(std::make_unique<Searcher>());
  return *searchers[depth];
}

Rescorer* Searcher::begin(const Snapshot& snapshot, const Selection& selection,
                          const Query& query) {
  snapshot_ = &snapshot;
  selection_ = &selection;
  row_count_ =
      selection.size() - (query.excluded_row != invalid_row_id &&
                                  selection.contains(snapshot.rows->locate(query.excluded_row))
                              ? 1
                              : 0);
  query_ = query;
  query_.k = std::min(query.k, row_count_);
  // Until the distortion of the dimensionality reduction is calibrated, the codes cannot exclude
  // any row.
  if (snapshot.rows->get_settings().is_partially_indexed() &&
      std::isinf(snapshot.vector_index.calibration->max_distortion) && query.ef == 0) {
    query_.plan = Plan::exact;
  }
  stats_ = {.plan = query_.plan.value_or(Plan::scan)};
  partition_code_count_ = 0;
  if (query_.k == 0) return nullptr;
  const StageTimer timer(stats_.codes);
  estimator_.set_query(*snapshot.vector_index.codebook, query.vector);
  if (snapshot.rows->get_settings().is_partially_indexed() && query_.plan != Plan::exact) {
    const Calibration& calibration = *snapshot.vector_index.calibration;
    estimator_.set_max_distortion(query_.threshold ? calibration.get_duplicate_distortion()
                                                   : calibration.max_distortion);
  }
  const float deviations =
      query_.plan == Plan::exact ? std::numeric_limits<float>::infinity() : rescore_deviations;
  rescorer_.start(*snapshot_->rows, estimator_,
                  {query_.vector, query_.k, query_.threshold, deviations}, stats_);
  return &rescorer_;
}

std::span<const Match> Searcher::finish() {
  matches_.clear();
  if (query_.k > 0) rescorer_.finish(matches_);
  return matches_;
}

std::span<const Match> Searcher::run(const Snapshot& snapshot, const Selection& selection,
                                     const Query& query) {
  Rescorer* const rescorer = begin(snapshot, selection, query);
  if (rescorer == nullptr) return finish();
  if (query_.plan == Plan::exact) {
    const StageTimer timer(stats_.rescore);
    run_exact_scan(selection,
                   query.excluded_row == invalid_row_id ? invalid_location
                                                        : snapshot.rows->locate(query.excluded_row),
                   {&rescorer, 1});
  } else if (query.plan == Plan::scan || !try_graph_search()) {
    CodeScanner* const scanner = &start_scan();
    CodeScanner::scan_selection({&scanner, 1}, snapshot.vector_index, selection);
  }
  return finish();
}

void Searcher::scan_together(const Snapshot& snapshot, const Selection& selection,
                             std::span<const Query> queries, std::span<Searcher> searchers) {
  searchers = searchers.first(queries.size());
  std::vector<Rescorer*> exact_rescorers;
  std::vector<CodeScanner*> scanners;
  for (const auto [searcher, query] : std::views::zip(searchers, queries)) {
    Rescorer* const rescorer = searcher.begin(snapshot, selection, query);
    if (rescorer == nullptr) continue;
    searcher.query_.plan == Plan::exact ? exact_rescorers.push_back(rescorer)
                                        : scanners.push_back(&searcher.start_scan());
  }
  CodeScanner::scan_selection(scanners, snapshot.vector_index, selection);
  StageStats exact_stats;
  if (!exact_rescorers.empty()) {
    const StageTimer timer(exact_stats);
    run_exact_scan(selection, invalid_location, exact_rescorers);
  }
  // The shared work is charged to all queries equally.
  const auto query_count = static_cast<double>(queries.size());
  double code_time_us = 0;
  for (const Searcher& searcher : searchers) code_time_us += searcher.stats_.codes.time_us;
  for (Searcher& searcher : searchers) {
    searcher.stats_.codes.time_us = code_time_us / query_count;
    searcher.stats_.rescore.time_us += exact_stats.time_us / query_count;
    if (!exact_rescorers.empty() && !snapshot.rows->get_settings().is_partially_indexed())
      searcher.stats_.rescore.rows = selection.size();
  }
}

CodeScanner& Searcher::start_scan() {
  stats_.plan = Plan::scan;
  scanner_.start(rescorer_, compute_scan_error_margin(query_.recall), query_.excluded_row,
                 stats_.codes);
  return scanner_;
}

bool Searcher::try_graph_search() {
  std::size_t ef = query_.ef != 0 ? query_.ef : plan_ef(*snapshot_, *selection_, query_);
  if (ef == 0) return false;
  ef = std::clamp(ef, query_.k, row_count_);
  const SelectedCodes selected_codes(snapshot_->vector_index, *selection_);
  {
    const StageTimer timer(stats_.codes);
    if (!find_candidates(ef)) return false;
    if (query_.ef == 0 && is_among_unordered_nodes()) {
      ef = std::min(unordered_ef_factor * ef, row_count_);
      if (!find_candidates(ef)) return false;
    }
    candidate_codes_.clear();
    selected_codes.append_nodes(candidates_, candidate_codes_);
  }
  stats_.plan = Plan::walk;
  stats_.ef = ef;
  scanner_.start(rescorer_, compute_graph_error_margin(ef, query_.k, row_count_),
                 query_.excluded_row, stats_.codes);
  scanner_.scan_ordered_codes(candidate_codes_);
  scanner_.scan_unlinked_rows(selected_codes);
  return true;
}

bool Searcher::fill_beam(std::size_t ef, std::size_t budget, bool is_post_filtered) {
  const VectorIndex& index = snapshot_->vector_index;
  const SelectedCodes filter(index, *selection_);
  const PollingFilter polling_filter(filter);
  const bool is_polled = !is_post_filtered && (ef >= min_polled_ef || budget >= min_polled_budget);
  const NodeId excluded_node = index.find_live_node(query_.excluded_row);
  beam_.start(*index.graph, estimator_,
              is_polled ? static_cast<const NodeFilter&>(polling_filter) : filter,
              {ef, std::max(query_.k, min_beam_ties), 0, excluded_node, is_post_filtered,
               static_cast<float>(selection_->get_selectivity())});
  index.entry_points->seed_beam(*index.graph, estimator_, beam_, excluded_node);
  const bool has_converged = beam_.search_graph(budget);
  stats_.codes.rows += beam_.get_scored_count();
  partition_code_count_ += beam_.get_scanned_count();
  candidates_.clear();
  beam_.collect_results(candidates_);
  return has_converged;
}

bool Searcher::find_candidates(std::size_t ef) {
  const Graph& graph = *snapshot_->vector_index.graph;
  // `budget` bounds a search among deleted or filtered-out rows, which might otherwise visit the
  // whole graph.
  const auto scan_budget = static_cast<std::size_t>(
      compute_selection_scan_cost(*selection_, query_.k) / compute_query_cost(0, 1, 0));
  const std::size_t budget = std::max(scan_budget, graph.get_degree() * (2 * ef + 64));
  // Post-filtering is tried first, because most searches encounter few rejected rows. If too few
  // candidates remain, the search is repeated with the filter applied during traversal.
  if (selection_->get_selectivity() < min_post_filter_selectivity || ef >= min_polled_ef ||
      !fill_beam(ef, budget, true) ||
      static_cast<double>(candidates_.size()) <
          min_post_filter_beam_fraction * static_cast<double>(ef) ||
      candidates_.size() < query_.k) {
    const bool has_converged = fill_beam(ef, budget, false);
    // Without a filter, the nodes in the beam beyond `ef` belong to deleted rows.
    if (selection_->is_unfiltered() && beam_.size() > 4 * ef + 256)
      graph.is_reclamation_requested = true;
    if (!has_converged) return false;
  }
  return candidates_.size() >= query_.k && !snapshot_->is_graph_outdated();
}

bool Searcher::is_among_unordered_nodes() const {
  const VectorIndex& index = snapshot_->vector_index;
  const std::size_t ordered_count = index.graph->partitions.get_node_count();
  const auto best = std::span(candidates_).first(std::min(candidates_.size(), 2 * query_.k + 8));
  const auto unordered_count = std::ranges::count_if(best, [=](const Candidate& candidate) {
    return to_index(candidate.node_id) >= ordered_count;
  });
  return static_cast<float>(unordered_count) / static_cast<float>(best.size()) >
         1 - index.calibration->ordered_fraction + max_unordered_excess;
}

}  // namespace bitsieve
