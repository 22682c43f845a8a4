#include "engine/query/code_scanner.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr std::size_t scan_batch_size = 2048;
/// The upper bound of the candidate count at which a scan rescores its candidates.
constexpr std::size_t candidates_per_rescoring = 32'768;
/// The margin by which candidates are collected is at least this multiple of the nominal one,
/// because the error model may rise before they are rescored.
constexpr float min_collection_ratio = 1.1F;

/// Moves approximately the `count` nearest candidates to the front, and returns them. A sampled
/// pivot and one branchless pass are faster than exact selection.
std::span<RowCandidate> move_nearest_to_front(std::span<RowCandidate> candidates,
                                              std::size_t count) {
  constexpr std::size_t pivot_rank = 5;
  if (candidates.size() <= 2 * count) return candidates;
  const std::size_t stride = count / (pivot_rank + 1);
  std::array<float, pivot_rank + 1> smallest_distances;
  smallest_distances.fill(std::numeric_limits<float>::infinity());
  for (std::size_t i = 0; i < candidates.size(); i += stride) {
    float distance = candidates[i].distance;
    for (float& smallest : smallest_distances)
      distance = std::max(distance, std::exchange(smallest, std::min(smallest, distance)));
  }
  std::size_t near_count = 0;
  for (RowCandidate& candidate : candidates) {
    const bool is_near = candidate.distance <= smallest_distances.back();
    std::swap(candidate, candidates[near_count]);
    near_count += is_near ? 1 : 0;
  }
  return candidates.first(near_count);
}

}  // namespace

void CodeScanner::start(Rescorer& rescorer, float margin, RowId excluded_row, StageStats& stats) {
  rescorer_ = &rescorer;
  stats_ = &stats;
  excluded_row_ = excluded_row;
  error_model_ = CodeErrorModel(margin);
  estimator_margin_ = 0;
  candidates_.clear();
}

void CodeScanner::update_margin() {
  const float margin = std::max(error_model_.get_adjusted_margin(),
                                min_collection_ratio * error_model_.get_margin());
  if (std::exchange(estimator_margin_, margin) != margin)
    rescorer_->get_estimator().set_error_margin(margin);
}

template <typename GetCode, typename GetRowId>
void CodeScanner::add_candidates(std::span<const float> distances, Interval range, GetCode get_code,
                                 GetRowId get_row_id) {
  const StageTimer timer(*stats_);
  const Estimator& estimator = rescorer_->get_estimator();
  // If dimensions are omitted, the bounds also include their distortion.
  const bool is_adjustable = !estimator.get_encoding().is_partially_indexed();
  const float limit =
      std::min(range.upper, std::nextafter(rescorer_->get_distance_limit(), infinity));
  const float excess_margin = estimator_margin_ - error_model_.get_margin();
  for_each_below(
      estimator.get_simd_kernels(), distances, [=] { return limit; },
      [&](std::size_t i) {
        const RowId row_id = distances[i] >= range.lower ? get_row_id(i) : invalid_row_id;
        if (row_id == invalid_row_id || row_id == excluded_row_) return;
        const float deviation = is_adjustable ? estimator.compute_code_deviation(get_code(i)) : 0;
        candidates_.push_back({distances[i] + excess_margin * deviation, deviation, row_id});
      });
}

template <typename GetCode, typename GetRowId>
void CodeScanner::scan_batch(std::span<const float> distances, GetCode get_code,
                             GetRowId get_row_id) {
  const std::size_t k = rescorer_->get_k();
  float first_limit = -infinity;
  // Until k rows are rescored, nothing excludes a row, so the nearest few are rescored at once.
  if (rescorer_->get_distance_limit() == infinity && distances.size() > 8 * k) {
    first_limit = get_kernels().find_rank_limit(distances.data(), distances.size(), 2 * k);
    add_candidates(distances, {-infinity, first_limit}, get_code, get_row_id);
    rescore_candidates();
  }
  add_candidates(distances, {first_limit, infinity}, get_code, get_row_id);
  if (candidates_.size() >= std::min(16 * k + 512, candidates_per_rescoring)) rescore_candidates();
  QueryProgress::poll();
}

std::span<const float> CodeScanner::estimate_list(const CodeList& list) {
  const StageTimer timer(*stats_);
  const auto distances = reserve_distances(distances_, list.size());
  rescorer_->get_estimator().estimate_distances(list.codes.data(), list.size(), list.size(),
                                                distances.data());
  return distances;
}

void CodeScanner::scan_list(const CodeList& list) {
  if (list.size() == 0) return;
  stats_->rows += list.size();
  update_margin();
  scan_batch(
      estimate_list(list), [&](std::size_t i) { return list.codes[i]; },
      [&](std::size_t i) { return list.row_ids[i]; });
}

// Rescoring the nearest candidates first lowers the distance limit, which excludes most of the
// others before they are sorted.
void CodeScanner::rescore_candidates() {
  for (std::size_t count = 2 * rescorer_->get_k() + 32; !candidates_.empty(); count *= 8) {
    std::span<RowCandidate> nearest;
    {
      const StageTimer timer(*stats_);
      nearest = move_nearest_to_front(candidates_, count);
      sort_cancellably(nearest);
    }
    rescorer_->add(nearest, error_model_);
    const float limit = rescorer_->get_distance_limit();
    std::size_t kept_count = 0;
    for (const RowCandidate& candidate : std::span(candidates_).subspan(nearest.size())) {
      candidates_[kept_count] = candidate;
      kept_count += error_model_.compute_lower_bound(candidate) <= limit ? 1 : 0;
    }
    candidates_.resize(kept_count);
  }
}

void CodeScanner::scan_ordered_codes(const CodeList& list) {
  update_margin();
  add_candidates(
      estimate_list(list), {-infinity, infinity}, [&](std::size_t i) { return list.codes[i]; },
      [&](std::size_t i) { return list.row_ids[i]; });
  // If dimensions are omitted, the distance limit falls only between calls of the rescorer.
  if (rescorer_->get_estimator().get_encoding().is_partially_indexed()) return rescore_candidates();
  rescorer_->add(candidates_, error_model_);
  candidates_.clear();
}

void CodeScanner::scan_unlinked_rows(const SelectedCodes& selected_codes) {
  list_.clear();
  selected_codes.append_unlinked_rows(list_);
  scan_list(list_);
  rescore_candidates();
}

void CodeScanner::scan_graph(std::span<CodeScanner* const> scanners, const VectorIndex& index,
                             const NodeFilter& filter) {
  const Graph& graph = *index.graph;
  CodeScanner& leader = *scanners[0];
  std::vector<Estimator*> estimators;
  std::vector<float*> outs;
  for (CodeScanner* scanner : scanners) {
    estimators.push_back(&scanner->rescorer_->get_estimator());
    outs.push_back(reserve_distances(scanner->distances_, scan_batch_size).data());
  }
  // A run must not reach a node that is being appended.
  const std::size_t node_limit = index.live_nodes.get_limit();
  const std::size_t run_limit = node_limit / codes_per_run * codes_per_run;
  const std::size_t batch_count = (run_limit + scan_batch_size - 1) / scan_batch_size;
  // Starting near the query lowers the distance limit at once.
  const auto nearest_partitions =
      leader.partition_finder_.find_nearest(graph.partitions, *estimators[0], 1);
  const std::size_t first_batch =
      nearest_partitions.empty() ? 0 : nearest_partitions[0].first / scan_batch_size;
  // For the other queries, adjacent batches could approach their neighbours gradually, and every
  // step would cost rescoring. A stride near the golden ratio samples all regions early.
  std::size_t stride = batch_count * 5 / 8 + 1;
  while (batch_count > 0 && std::gcd(stride, batch_count) != 1) ++stride;
  const auto get_code = [&](std::size_t node) { return graph.get_code(to_node_id(node)); };
  const auto get_row_id = [&](std::size_t node) {
    return filter.accepts(to_node_id(node)) ? graph.get_row_id(to_node_id(node)) : invalid_row_id;
  };
  std::array<const std::byte*, scan_batch_size / codes_per_run> runs;
  for (std::size_t batch = 0; batch < batch_count; ++batch) {
    const std::size_t first = (first_batch + batch * stride) % batch_count * scan_batch_size;
    const std::size_t count = std::min(run_limit - first, scan_batch_size);
    {
      const StageTimer timer(*leader.stats_);
      for (CodeScanner* scanner : scanners) scanner->update_margin();
      for (std::size_t run = 0; run < count / codes_per_run; ++run)
        runs[run] = get_code(first + run * codes_per_run);
      Estimator::estimate_shared_runs(estimators, std::span(runs).first(count / codes_per_run),
                                      outs.data());
    }
    for (CodeScanner* scanner : scanners) {
      scanner->stats_->rows += count;
      scanner->scan_batch(
          std::span(scanner->distances_).first(count),
          [&](std::size_t i) { return get_code(first + i); },
          [&](std::size_t i) { return get_row_id(first + i); });
    }
  }
  leader.list_.clear();
  for (std::size_t node = run_limit; node < node_limit; ++node) {
    leader.list_.codes.push_back(get_code(node));
    leader.list_.row_ids.push_back(get_row_id(node));
  }
  for (CodeScanner* scanner : scanners) scanner->scan_list(leader.list_);
}

void CodeScanner::scan_selection(std::span<CodeScanner* const> scanners, const VectorIndex& index,
                                 const Selection& selection) {
  if (scanners.empty()) return;
  const SelectedCodes selected_codes(index, selection);
  CodeScanner& leader = *scanners[0];
  if (scattered_code_cost * selection.size() >= index.live_nodes.get_limit()) {
    scan_graph(scanners, index, selected_codes);
  } else {
    for (std::size_t block = 1; block < selection.get_rows().get_block_limit();) {
      leader.list_.clear();
      {
        const StageTimer timer(*leader.stats_);
        block = selected_codes.append_linked_rows(block, scan_batch_size, leader.list_);
      }
      for (CodeScanner* scanner : scanners) scanner->scan_list(leader.list_);
    }
  }
  for (CodeScanner* scanner : scanners) scanner->scan_unlinked_rows(selected_codes);
}

}  // namespace bitsieve
