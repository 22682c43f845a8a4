#include "engine/evaluation/measure.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/query/query_executor.hpp"
#include "engine/query/query_progress.hpp"
#include "engine/query/searcher.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t ndcg_depth = 10;

/// Returns the discounted cumulative gain of the first `ndcg_depth` entries of `gains`.
double compute_dcg(std::span<const double> gains) {
  double sum = 0;
  for (std::size_t rank = 0; rank < std::min(gains.size(), ndcg_depth); ++rank) {
    sum += gains[rank] / std::log2(static_cast<double>(rank + 2));
  }
  return sum;
}

/// Returns `nullopt` if no row is relevant.
template <typename Ranking>
std::optional<double> compute_ndcg(const Ranking& hits, const Judgements& judgements) {
  std::vector<double> ideal_gains;
  for (const auto& [id, gain] : judgements) ideal_gains.push_back(gain);
  std::sort(ideal_gains.rbegin(), ideal_gains.rend());
  if (compute_dcg(ideal_gains) == 0) return std::nullopt;
  std::vector<double> gains;
  for (const Hit& hit : hits) {
    const auto judgement = judgements.find(hit.id);
    gains.push_back(judgement == judgements.end() ? 0 : judgement->second);
  }
  return compute_dcg(gains) / compute_dcg(ideal_gains);
}

/// The sums over a set of queries from which `Quality` is computed.
struct QualitySums {
  std::size_t query_count = 0;
  /// The number of queries that have a relevant row, over which the NDCG values are summed.
  std::size_t judged_count = 0;
  double recall = 0;
  double ndcg = 0;
  double exact_ndcg = 0;

  void add(const QualitySums& other) {
    query_count += other.query_count;
    judged_count += other.judged_count;
    recall += other.recall;
    ndcg += other.ndcg;
    exact_ndcg += other.exact_ndcg;
  }

  Quality compute_means() const {
    Quality quality{query_count, recall / static_cast<double>(query_count)};
    if (judged_count == 0) return quality;
    quality.ndcg = ndcg / static_cast<double>(judged_count);
    quality.exact_ndcg = exact_ndcg / static_cast<double>(judged_count);
    if (exact_ndcg > 0) quality.ndcg_kept = ndcg / exact_ndcg;
    return quality;
  }
};

/// Computes the fraction of one query's true neighbours that a list of ids contains.
class RecallCalculator {
 public:
  explicit RecallCalculator(const Snapshot& reference)
      : reference_(reference), all_rows_(*reference.rows) {}

  void set_query(std::span<const float> vector, std::span<const Hit> true_neighbours) {
    true_neighbours_ = true_neighbours;
    rescorer_ = searcher_.begin(reference_, all_rows_, {.vector = vector, .k = 1});
  }

  double compute_recall(std::span<const Id> ids) const {
    if (true_neighbours_.empty()) return 1;
    PollCounter counter;
    const auto is_correct = [&](const Id& id) {
      counter.tick();
      const Location location = reference_.rows->find(id);
      return location != invalid_location &&
             !is_better_score(reference_.vector_index.codebook->get_metric(),
                              true_neighbours_.back().score, rescorer_->compute_score(location));
    };
    const auto correct_count =
        static_cast<double>(std::count_if(ids.begin(), ids.end(), is_correct));
    return std::min(1.0, correct_count / static_cast<double>(true_neighbours_.size()));
  }

 private:
  const Snapshot& reference_;
  Selection all_rows_;
  Searcher searcher_;
  Rescorer* rescorer_ = nullptr;
  std::span<const Hit> true_neighbours_;
};

}  // namespace

Evaluation measure_search(const Snapshot& candidate, const Snapshot& reference,
                          const QuerySample& query_sample, const GroundTruth& ground_truth,
                          const EvaluateOptions& options) {
  if (query_sample.size() == 0)
    throw_invalid_argument("cannot evaluate: there are no rows to sample as queries");
  const SearchOptions& search = options.search;
  const Filter filter = Filter::parse(search.where);
  const auto query_count = static_cast<double>(query_sample.size());
  SearchOptions ndcg_options = search;
  ndcg_options.k = ndcg_depth;

  Evaluation result{.k = search.k};
  QualitySums total_sums;
  std::map<std::string, QualitySums> sums_by_label;
  std::vector<double> times_us;
  RecallCalculator recall_calculator(reference);
  QueryMeter unused_meter;
  QueryProgress progress("measuring", query_sample.size());
  for (std::size_t i = 0; i < query_sample.size(); ++i) {
    progress.report(i);
    const RowId excluded_row = query_sample.get_excluded_row(i, *candidate.rows);
    const auto run_search = [&](const SearchOptions& search_options) {
      return QueryExecutor(candidate, filter, search_options, unused_meter)
          .search_nearest(query_sample[i], excluded_row);
    };
    StageStats query_stats;
    Hits hits;
    {
      const StageTimer timer(query_stats);
      hits = run_search(search);
    }
    times_us.push_back(query_stats.time_us);
    result.reads.codes += static_cast<double>(hits.stats().codes.rows) / query_count;
    result.reads.rescore += static_cast<double>(hits.stats().rescore.rows) / query_count;
    result.reads.originals += static_cast<double>(hits.stats().originals.rows) / query_count;

    recall_calculator.set_query(
        query_sample[i],
        std::span(ground_truth.at(i)).first(std::min(search.k, ground_truth[i].size())));
    std::vector<Id> ids;
    for (const Hit& hit : hits) ids.push_back(hit.id);
    QualitySums query_sums{.query_count = 1, .recall = recall_calculator.compute_recall(ids)};
    const auto compute_tier_recall = [&](float Rescorer::TierEstimates::* tier) {
      if (hits.empty() || hits.stats().plan == Plan::exact) return query_sums.recall;
      ids.clear();
      for (const Location location :
           Searcher::get_thread_instance().get_rescorer().get_top_candidates(tier, search.k)) {
        ids.push_back(candidate.rows->read_id(location));
      }
      return recall_calculator.compute_recall(ids);
    };
    result.recall_after.codes +=
        compute_tier_recall(&Rescorer::TierEstimates::code_distance) / query_count;
    result.recall_after.rescore +=
        compute_tier_recall(&Rescorer::TierEstimates::rescore_distance) / query_count;

    if (const auto exact_ndcg = options.relevance.empty()
                                    ? std::nullopt
                                    : compute_ndcg(ground_truth[i], options.relevance[i])) {
      query_sums.judged_count = 1;
      query_sums.exact_ndcg = *exact_ndcg;
      query_sums.ndcg = compute_ndcg(search.k < ndcg_depth ? run_search(ndcg_options) : hits,
                                     options.relevance[i])
                            .value_or(0);
    }
    total_sums.add(query_sums);
    if (!options.labels.empty()) sums_by_label[options.labels[i]].add(query_sums);
  }

  result.overall = total_sums.compute_means();
  result.recall_after.originals = result.overall.recall;
  for (const auto& [label, sums] : sums_by_label) result.groups[label] = sums.compute_means();
  std::sort(times_us.begin(), times_us.end());
  const auto get_percentile = [&](std::size_t percent) {
    return times_us[(times_us.size() * percent + 99) / 100 - 1];
  };
  result.p50_us = get_percentile(50);
  result.p95_us = get_percentile(95);
  result.p99_us = get_percentile(99);
  return result;
}

double measure_neighbour_overlap(const Snapshot& candidate, const Snapshot& reference,
                                 std::size_t k, std::size_t thread_count) {
  std::vector<Location> candidate_locations;
  std::vector<Location> reference_locations;
  for (const Location location : candidate.rows->sample_rows(QuerySample::default_query_count, 0)) {
    if (const Location reference_location = reference.rows->find(candidate.rows->read_id(location));
        reference_location != invalid_location) {
      candidate_locations.push_back(location);
      reference_locations.push_back(reference_location);
    }
  }
  if (candidate_locations.empty()) throw_invalid_argument("no row has a new vector yet");
  const QuerySample query_sample = QuerySample::from_rows(*candidate.rows, candidate_locations);
  const QuerySample reference_sample = QuerySample::from_rows(*reference.rows, reference_locations);
  const GroundTruth candidate_neighbours =
      compute_ground_truth(candidate, query_sample, {.k = k}, thread_count);
  const GroundTruth reference_neighbours =
      compute_ground_truth(reference, reference_sample, {.k = k}, thread_count);
  std::size_t shared_count = 0;
  std::size_t total_count = 0;
  for (std::size_t i = 0; i < query_sample.size(); ++i) {
    std::set<Id> ids;
    for (std::size_t rank = 0; rank < std::min(k, reference_neighbours[i].size()); ++rank)
      ids.insert(reference_neighbours[i][rank].id);
    for (std::size_t rank = 0; rank < std::min(k, candidate_neighbours[i].size()); ++rank)
      shared_count += ids.count(candidate_neighbours[i][rank].id);
    total_count += ids.size();
  }
  return total_count == 0 ? 1
                          : static_cast<double>(shared_count) / static_cast<double>(total_count);
}

}  // namespace bitsieve
