#include "engine/query/query_executor.hpp"

#include <algorithm>
#include <cmath>

#include "engine/query/grouping.hpp"
#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// Starting a thread costs about as much as a query.
constexpr std::size_t min_queries_per_thread = 4;
constexpr std::size_t max_exact_batch_size = 128;
/// The lookup tables of this many queries stay in the L1 cache.
constexpr std::size_t max_scan_batch_size = 16;
/// The factor by which k increases when a search needs more candidates.
constexpr std::size_t k_growth_factor = 4;
/// The k of the first graph search of `search_range`.
constexpr std::size_t initial_range_k = 10;
constexpr std::size_t min_diversity_candidates = 20;

Selection select_rows_timed(const RowTable& rows, const Filter& filter, StageStats& stats) {
  if (filter.is_match_all()) return Selection(rows);
  const StageTimer timer(stats);
  return Selection(rows, filter);
}

/// Selects `k` of `candidates`, which are best first, by maximal marginal relevance (Carbonell and
/// Goldstein, 1998).
std::vector<Match> select_diverse_matches(const RowTable& rows, Metric metric,
                                          std::vector<Match> candidates, std::size_t k,
                                          double diversity) {
  const double sign = metric == Metric::l2 ? -1 : 1;
  std::vector<double> max_similarities(candidates.size(), -std::numeric_limits<double>::infinity());
  std::vector<std::span<const float>> vectors;
  std::vector<std::vector<float>> buffers(candidates.size());
  vectors.reserve(candidates.size());
  PollCounter counter(256);
  for (const Match& match : candidates) {
    counter.tick();
    vectors.push_back(rows.read_vector(match.location, buffers[vectors.size()]));
  }
  const auto compute_marginal_relevance = [&](std::size_t i) {
    return (1 - diversity) * sign * candidates[i].score - diversity * max_similarities[i];
  };

  k = std::min(k, candidates.size());
  for (std::size_t rank = 1; rank < k; ++rank) {
    const auto last_selected = vectors[rank - 1];
    const double norm =
        std::sqrt(compute_exact_score(Metric::dot, last_selected, 1, last_selected.data()));
    std::size_t best_index = rank;
    for (std::size_t i = rank; i < candidates.size(); ++i) {
      counter.tick();
      max_similarities[i] =
          std::max(max_similarities[i],
                   sign * compute_exact_score(metric, last_selected, norm, vectors[i].data()));
      if (compute_marginal_relevance(i) > compute_marginal_relevance(best_index)) best_index = i;
    }
    std::swap(candidates[rank], candidates[best_index]);
    std::swap(vectors[rank], vectors[best_index]);
    std::swap(max_similarities[rank], max_similarities[best_index]);
  }
  candidates.resize(k);
  return candidates;
}

}  // namespace

QueryExecutor::QueryExecutor(const Snapshot& snapshot, const Filter& filter,
                             const SearchOptions& options, QueryMeter& meter)
    : snapshot_(snapshot),
      options_(options),
      meter_(meter),
      group_filter_(options.group_by ? filter : Filter{}),
      selection_(select_rows_timed(*snapshot.rows, filter, filter_stats_)) {
  filter_stats_.rows = selection_.size();
}

Query QueryExecutor::make_query(std::span<const float> vector, RowId excluded_row) const {
  Query query{vector, std::min(options_.k, selection_.size()), options_.recall,
              options_.ef.value_or(0)};
  if (options_.scan) query.plan = Plan::scan;
  if (options_.exact || (options_.recall == 1 && !options_.ef)) query.plan = Plan::exact;
  query.excluded_row = excluded_row;
  return query;
}

std::span<const Match> QueryExecutor::run_searcher(const Selection& selection, const Query& query,
                                                   SearchStats& total_stats) const {
  Searcher& searcher = Searcher::get_thread_instance();
  const auto matches = searcher.run(snapshot_, selection, query);
  const SearchStats previous_stats = std::exchange(total_stats, searcher.get_stats());
  for (const auto stage : {&SearchStats::filter, &SearchStats::codes, &SearchStats::rescore,
                           &SearchStats::originals}) {
    (total_stats.*stage).rows += (previous_stats.*stage).rows;
    (total_stats.*stage).time_us += (previous_stats.*stage).time_us;
  }
  return matches;
}

Hits QueryExecutor::finish_query(std::span<const Match> matches, SearchStats stats,
                                 const QueryMeter::StartFaults& start_faults) const {
  stats.filter.rows = filter_stats_.rows;
  stats.filter.time_us += filter_stats_.time_us;
  stats.promoted = std::min(stats.promoted, matches.size());
  meter_.record_query(start_faults, stats, matches.size());
  return HitsBuilder::build(get_rows(), matches, stats, options_.group_by);
}

Hits QueryExecutor::search_nearest(std::span<const float> vector, RowId excluded_row) const {
  const QueryProgress progress("searching", 1);
  const auto start_faults = meter_.start_query();
  Query query = make_query(vector, excluded_row);
  SearchStats stats;
  if (options_.diversity == 0 && !options_.group_by) {
    const auto matches = run_searcher(selection_, query, stats);
    return finish_query(matches, stats, start_faults);
  }
  if (options_.diversity > 0)
    query.k = std::max(k_growth_factor * query.k, min_diversity_candidates);
  std::vector<Match> matches;
  if (options_.group_by) {
    const auto run_query = [&](const Selection& selection, const Query& round_query) {
      return run_searcher(selection, round_query, stats);
    };
    matches =
        find_best_of_groups(selection_, group_filter_, *options_.group_by, query, run_query, stats);
  } else {
    const auto candidates = run_searcher(selection_, query, stats);
    matches.assign(candidates.begin(), candidates.end());
  }
  if (options_.diversity > 0) {
    matches = select_diverse_matches(get_rows(), snapshot_.vector_index.codebook->get_metric(),
                                     std::move(matches), options_.k, options_.diversity);
  }
  return finish_query(matches, stats, start_faults);
}

// A graph search needs a result count, so k increases until fewer than k rows are within
// `threshold`. A scan runs once, with k set to the limit.
Hits QueryExecutor::search_range(std::span<const float> vector, double threshold) const {
  const QueryProgress progress("searching", 1);
  const auto start_faults = meter_.start_query();
  Query query = make_query(vector, invalid_row_id);
  const std::size_t limit = query.k;
  query.threshold = threshold;
  SearchStats stats;
  for (query.k = std::min(initial_range_k, limit);;
       query.k = std::min(k_growth_factor * query.k, limit)) {
    if (query.plan || !Searcher::prefers_graph_search(snapshot_, selection_, query))
      query.k = limit;
    const auto matches = run_searcher(selection_, query, stats);
    if (matches.size() < query.k || query.k == limit)
      return finish_query(matches, stats, start_faults);
  }
}

void QueryExecutor::search_in_one_scan(std::span<const float> vectors, std::span<Hits> results,
                                       std::vector<Searcher>& searchers) const {
  const std::size_t dim = get_rows().get_settings().dim;
  std::vector<Query> queries;
  for (std::size_t i = 0; i < results.size(); ++i)
    queries.push_back(make_query(vectors.subspan(i * dim, dim), invalid_row_id));
  if (searchers.size() < queries.size()) searchers.resize(queries.size());
  Searcher::scan_together(snapshot_, selection_, queries, searchers);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto matches = searchers[i].finish();
    results[i] = finish_query(matches, searchers[i].get_stats(), {});
  }
}

std::vector<Hits> QueryExecutor::search_batch(std::span<const float> vectors,
                                              std::size_t thread_count) const {
  const std::size_t dim = get_rows().get_settings().dim;
  std::vector<Hits> results(vectors.size() / dim);
  ThreadPool pool(std::min(thread_count, results.size() / min_queries_per_thread + 1));
  QueryProgress progress("searching", results.size());
  const Query query = make_query({}, invalid_row_id);
  const bool is_scan = query.plan || (query.ef == 0 && !Searcher::prefers_graph_search(
                                                           snapshot_, selection_, query));
  // Graph searches share little work, and are fastest when each keeps its state in the CPU cache.
  if (!is_scan || options_.group_by || options_.diversity > 0) {
    progress.run_tasks(pool, results.size(), 1, [&](std::size_t i, std::size_t) {
      results[i] = search_nearest(vectors.subspan(i * dim, dim));
    });
    return results;
  }
  const std::size_t batch_size =
      std::min(query.plan == Plan::exact ? max_exact_batch_size : max_scan_batch_size,
               round_up(results.size() / pool.size() + 1, 8));
  std::vector<std::vector<Searcher>> searchers(pool.size());
  const std::size_t task_count = (results.size() + batch_size - 1) / batch_size;
  progress.run_tasks(pool, task_count, batch_size, [&](std::size_t task, std::size_t thread) {
    const std::size_t first = task * batch_size;
    search_in_one_scan(
        vectors.subspan(first * dim),
        std::span(results).subspan(first, std::min(batch_size, results.size() - first)),
        searchers[thread]);
  });
  return results;
}

}  // namespace bitsieve
