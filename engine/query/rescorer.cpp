#include "engine/query/rescorer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// How many rows ahead a read from the disk is started.
constexpr std::size_t cold_lookahead = 32;
/// How many rows ahead a whole vector is prefetched.
constexpr std::size_t prefetch_lookahead = 3;
/// How many rows ahead one cache line is prefetched, to load the TLB entry of its page.
constexpr std::size_t tlb_lookahead = 10;
/// Up to this many locations are searched faster by a vectorized count than by sorting them.
constexpr std::size_t max_unsorted_count = 64;
/// A tier is cold (not in the page cache) if a row takes longer than this. The value is above the
/// time of any memory read, and below that of concurrent disk reads.
constexpr double cold_us_per_row = 6;

/// Adds a margin for floating-point rounding to `distance`, because the estimates from codes
/// include none.
float add_rounding_margin(double distance) {
  const double max_float = std::numeric_limits<float>::max();
  return static_cast<float>(
      std::clamp(distance + 1e-5 * (std::abs(distance) + 1), -max_float, max_float));
}

void prefetch_bytes(Bytes bytes) {
  // 74 bytes is slightly more than one cache line for each of `prefetch_distance` outstanding
  // misses. The hardware prefetcher loads the rest of a longer range.
  const std::size_t size = std::min<std::size_t>(bytes.size(), 74 * prefetch_distance);
  for (std::size_t offset = 0; offset < size; offset += 64) __builtin_prefetch(&bytes[offset]);
  __builtin_prefetch(&bytes[size - 1]);
}

}  // namespace

double compute_exact_score(Metric metric, std::span<const float> query, double query_length,
                           const float* row) {
  if (metric == Metric::l2)
    return std::sqrt(get_kernels().compute_exact_squared_distance(query.data(), row, query.size()));
  const ExactSums sums = get_kernels().compute_exact_sums(query.data(), row, query.size());
  if (metric == Metric::dot) return sums.product;
  // An identical vector must score exactly 1 despite rounding, so that a threshold of 1 finds it.
  const double cosine = sums.product / (query_length * std::sqrt(sums.row_squared_norm));
  return std::abs(cosine) > 1 - 1e-14 ? std::copysign(1.0, cosine) : cosine;
}

void Rescorer::start(const RowTable& rows, Estimator& estimator, const Request& request,
                     SearchStats& stats) {
  rows_ = &rows;
  estimator_ = &estimator;
  request_ = request;
  stats_ = &stats;
  distance_limit_ = request.threshold
                        ? add_rounding_margin(estimator.to_distance(*request.threshold))
                        : std::numeric_limits<float>::infinity();
  upper_bounds_.clear();
  rerank_candidates_.clear();
  best_matches_.clear();
  tier_estimates_.clear();
}

Bytes Rescorer::get_rescore_bytes(Location location) const {
  const RowLayout& layout = rows_->get_layout();
  return {rows_->get_block(location).rescore + to_index(location) * layout.rescore_bytes,
          layout.rescore_bytes};
}

Bytes Rescorer::get_original_bytes(Location location) const {
  const RowLayout& layout = rows_->get_layout();
  const Block& block = rows_->get_block(location);
  return {block.data + layout.get_original_offset(block.row_count, to_index(location)),
          layout.original_bytes};
}

void Rescorer::add_rerank_candidate(Location location, Interval distance) {
  rerank_candidates_.push_back({distance.lower, location});
  if (distance.upper >= distance_limit_) return;
  if (upper_bounds_.size() == request_.k) {
    std::pop_heap(upper_bounds_.begin(), upper_bounds_.end());
    upper_bounds_.pop_back();
  }
  upper_bounds_.push_back(distance.upper);
  std::push_heap(upper_bounds_.begin(), upper_bounds_.end());
  if (upper_bounds_.size() == request_.k) distance_limit_ = upper_bounds_.front();
}

void Rescorer::add(std::span<const RowCandidate> candidates, CodeErrorModel& error_model) {
  read_rescore_vectors(candidates, error_model);
  if (!rows_->get_layout().encoding.is_partially_indexed()) return;
  // If the rescore vectors omit dimensions, only the originals can lower the distance limit.
  const StageTimer timer(stats_->originals);
  score_rerank_candidates();
}

void Rescorer::read_rescore_vectors(std::span<const RowCandidate> candidates,
                                    CodeErrorModel& error_model) {
  const StageTimer timer(stats_->rescore);
  const std::size_t row_bytes = rows_->get_layout().rescore_bytes;
  const auto may_be_among_best = [&](const RowCandidate& candidate) {
    return error_model.compute_lower_bound(candidate) <= distance_limit_;
  };
  auto& reads = planned_reads_;
  reads.clear();
  std::size_t next_candidate = 0;
  std::size_t prefetched_count = 0;
  std::size_t read_count = 0;
  PollCounter counter;
  for (std::size_t index = 0;; ++index) {
    counter.tick();
    // Locating several rows in one loop overlaps the cache misses of the lookups. Each row is on a
    // different page, and prefetching its first cache line starts the page table walk early.
    if (reads.size() <= index + tlb_lookahead) {
      const std::size_t first = reads.size();
      const std::size_t lookahead = is_rescore_tier_cold_ ? cold_lookahead : 2 * tlb_lookahead;
      for (; next_candidate < candidates.size() && reads.size() < index + lookahead;
           ++next_candidate) {
        const RowCandidate& candidate = candidates[next_candidate];
        if (may_be_among_best(candidate))
          reads.push_back({&candidate, rows_->locate(candidate.row_id), nullptr});
      }
      for (PlannedRead& read : std::span(reads).subspan(first)) {
        read.bytes = get_rescore_bytes(read.location).data();
        __builtin_prefetch(read.bytes);
        if (is_rescore_tier_cold_ && !rows_->is_cached(read.location))
          advise_memory({read.bytes, row_bytes}, Advice::will_need);
      }
    }
    if (index == reads.size()) break;
    for (; prefetched_count < std::min(index + prefetch_lookahead + 1, reads.size());
         ++prefetched_count) {
      if (may_be_among_best(*reads[prefetched_count].candidate))
        prefetch_bytes({reads[prefetched_count].bytes, row_bytes});
    }
    const auto& [candidate, location, bytes] = reads[index];
    if (!may_be_among_best(*candidate)) continue;
    const Interval distance =
        add(location, rows_->read_cached_row(location, cached_row_buffer_).get_rescore_vector());
    error_model.observe(*candidate, distance.lower / 2 + distance.upper / 2);
    tier_estimates_.push_back({candidate->distance, distance.lower, location});
    ++read_count;
  }
  if (read_count > 0)
    is_rescore_tier_cold_ =
        timer.get_elapsed_us() > cold_us_per_row * static_cast<double>(read_count);
}

std::span<const Rescorer::TierEstimates> Rescorer::select_top_candidates(
    float TierEstimates::* tier, std::size_t count) {
  count = std::min(count, tier_estimates_.size());
  std::nth_element(
      tier_estimates_.begin(), tier_estimates_.begin() + static_cast<std::ptrdiff_t>(count),
      tier_estimates_.end(),
      [tier](const TierEstimates& a, const TierEstimates& b) { return a.*tier < b.*tier; });
  return std::span(tier_estimates_).first(count);
}

std::vector<Location> Rescorer::get_top_candidates(float TierEstimates::* tier, std::size_t count) {
  std::vector<Location> locations;
  for (const TierEstimates& row : select_top_candidates(tier, count))
    locations.push_back(row.location);
  return locations;
}

std::size_t Rescorer::count_promoted(std::span<const Match> best_matches) {
  if (tier_estimates_.size() <= best_matches.size()) return 0;
  locations_.clear();
  for (const TierEstimates& row :
       select_top_candidates(&TierEstimates::code_distance, best_matches.size()))
    locations_.push_back(row.location);
  if (locations_.size() <= max_unsorted_count) {
    return std::ranges::count_if(best_matches, [&](const Match& match) {
      return std::ranges::count(locations_, match.location) == 0;
    });
  }
  sort_cancellably(locations_);
  PollCounter counter(4096);
  return std::count_if(best_matches.begin(), best_matches.end(), [&](const Match& match) {
    counter.tick();
    return !std::binary_search(locations_.begin(), locations_.end(), match.location);
  });
}

double Rescorer::compute_score(Location location) {
  const RowLayout& layout = rows_->get_layout();
  if (layout.original_bytes == 0) {
    return estimator_->to_score(
        estimator_->bound_rescore_distance(rows_->read_row(location).get_rescore_vector(), 0)
            .lower);
  }
  // The checksum of the original also covers the part of the row header that is used here.
  const Row row =
      rows_->get_context().rescore_cache
          ? rows_->read_cached_row(location, cached_row_buffer_)
          : Row::make_unverified(rows_->get_block(location), to_index(location), layout);
  return compute_exact_score(
      estimator_->get_metric(), request_.query, estimator_->get_query_length(),
      read_original(layout.encoding, row.read_original_bytes(), original_buffer_).data());
}

bool Rescorer::ranks_before(const Match& a, const Match& b) const {
  return a.score == b.score ? a.location < b.location
                            : is_better_score(estimator_->get_metric(), a.score, b.score);
}

void Rescorer::score_rerank_candidates() {
  const auto start = std::chrono::steady_clock::now();
  const bool has_originals = rows_->get_layout().original_bytes != 0;
  std::erase_if(rerank_candidates_,
                [this](const RerankCandidate& row) { return row.lower > distance_limit_; });
  sort_cancellably(rerank_candidates_, [](const RerankCandidate& a, const RerankCandidate& b) {
    return a.lower < b.lower;
  });

  const auto is_better = [this](const Match& a, const Match& b) { return ranks_before(a, b); };
  const auto get_worst_distance = [this] {
    return estimator_->to_distance(best_matches_[0].score);
  };
  std::size_t index = 0;
  std::size_t advised_count = 0;
  PollCounter counter;
  for (; index < rerank_candidates_.size(); ++index) {
    counter.tick();
    if (best_matches_.size() == request_.k &&
        rerank_candidates_[index].lower > get_worst_distance())
      break;
    const Location location = rerank_candidates_[index].location;
    if (has_originals) {
      for (;
           advised_count < std::min(rerank_candidates_.size(), std::max(request_.k, 2 * index) + 4);
           ++advised_count) {
        const Bytes original = get_original_bytes(rerank_candidates_[advised_count].location);
        if (is_originals_tier_cold_) advise_memory(original, Advice::will_need);
        if (advised_count < index + tlb_lookahead + 4) __builtin_prefetch(original.data());
      }
      const std::size_t prefetch_end =
          std::min(index + prefetch_lookahead, rerank_candidates_.size());
      for (std::size_t i = index == 0 ? 0 : index + prefetch_lookahead - 1; i < prefetch_end; ++i) {
        prefetch_bytes(get_original_bytes(rerank_candidates_[i].location));
      }
    }
    const double score = has_originals ? compute_score(location)
                                       : estimator_->to_score(rerank_candidates_[index].lower);
    if (request_.threshold && is_better_score(estimator_->get_metric(), *request_.threshold, score))
      continue;
    best_matches_.push_back({score, location});
    std::push_heap(best_matches_.begin(), best_matches_.end(), is_better);
    if (best_matches_.size() > request_.k) {
      std::pop_heap(best_matches_.begin(), best_matches_.end(), is_better);
      best_matches_.pop_back();
    }
  }
  rerank_candidates_.clear();
  if (best_matches_.size() == request_.k)
    distance_limit_ = std::min(distance_limit_, add_rounding_margin(get_worst_distance()));
  if (index == 0 || !has_originals) return;
  stats_->originals.rows += index;
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  is_originals_tier_cold_ = elapsed.count() > cold_us_per_row * static_cast<double>(index);
}

void Rescorer::finish(std::vector<Match>& matches) {
  const StageTimer timer(stats_->originals);
  score_rerank_candidates();
  matches = best_matches_;
  sort_cancellably(matches, [this](const Match& a, const Match& b) { return ranks_before(a, b); });
  stats_->promoted = count_promoted(matches);
}

}  // namespace bitsieve
