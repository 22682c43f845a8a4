#include "engine/query/grouping.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "engine/query/query_progress.hpp"

namespace bitsieve {
namespace {

/// A round ranks this many rows for each group that is still missing.
constexpr std::size_t overfetch_factor = 4;
/// Ranking a row and parsing its metadata costs about as much as scanning this many rows. A round
/// that spends equal time on ranking and scanning keeps the cost of many rounds near that of
/// ranking every row once.
constexpr std::size_t scanned_rows_per_ranked_row = 256;

/// The best match so far of each group, over all the rounds of one query.
class GroupCollector {
 public:
  struct RoundSummary {
    /// The number of matches that `take_new_terms` cannot exclude from the next round.
    std::size_t unindexed_count = 0;
    /// The rank of the last match that started a group.
    std::size_t last_new_rank = 0;
  };

  GroupCollector(const RowTable& rows, std::string_view field, std::size_t group_limit)
      : rows_(rows),
        field_(field),
        group_limit_(group_limit),
        compound_prefix_(make_value_term(field, Compound{})) {}

  std::size_t get_missing_count() const { return group_limit_ - best_matches_.size(); }

  /// Reads `matches`, which are best first, until no group is missing.
  RoundSummary add_matches(std::span<const Match> matches) {
    RoundSummary summary;
    PollCounter counter;
    for (std::size_t rank = 0; rank < matches.size() && get_missing_count() > 0; ++rank) {
      counter.tick();
      const std::size_t group_count = best_matches_.size();
      if (!add_match(matches[rank])) ++summary.unindexed_count;
      if (best_matches_.size() > group_count) summary.last_new_rank = rank;
    }
    return summary;
  }

  /// Returns the index terms of the groups that were found since the last call.
  std::vector<std::string> take_new_terms() {
    excluded_count_ = best_matches_.size();
    return std::exchange(new_terms_, {});
  }

  /// A later round may find a row that an earlier, approximate one missed, so this sorts.
  std::vector<Match> take_sorted_matches() {
    sort_cancellably(best_matches_,
                     [this](const Match& a, const Match& b) { return ranks_before(a, b); });
    return std::move(best_matches_);
  }

 private:
  bool ranks_before(const Match& a, const Match& b) const {
    return a.score == b.score ? a.location < b.location
                              : is_better_score(rows_.get_settings().metric, a.score, b.score);
  }

  /// Returns whether the next `take_new_terms` has a term that excludes the row.
  bool add_match(const Match& match) {
    const auto key =
        compute_group_key(rows_.read_row(match.location).read_metadata().value_or("{}"), field_);
    if (!key) {
      if (ungrouped_locations_.insert(match.location).second) best_matches_.push_back(match);
      return false;
    }
    // The key of a scalar is its value term. A list or an object has no term as a whole.
    const bool has_term = !key->starts_with(compound_prefix_);
    const auto [entry, is_new] = index_by_key_.try_emplace(*key, best_matches_.size());
    if (is_new) {
      best_matches_.push_back(match);
      if (has_term) new_terms_.push_back(*key);
    } else if (ranks_before(match, best_matches_[entry->second])) {
      best_matches_[entry->second] = match;
    }
    return has_term && entry->second >= excluded_count_;
  }

  const RowTable& rows_;
  std::string_view field_;
  std::size_t group_limit_;
  std::string compound_prefix_;
  std::vector<Match> best_matches_;
  /// Maps a group key to its index in `best_matches_`.
  std::unordered_map<std::string, std::size_t> index_by_key_;
  /// The rows in `best_matches_` that lack the field.
  std::unordered_set<Location> ungrouped_locations_;
  std::vector<std::string> new_terms_;
  /// The size of `best_matches_` at the last `take_new_terms`.
  std::size_t excluded_count_ = 0;
};

}  // namespace

std::vector<Match> find_best_of_groups(const Selection& selection, const Filter& filter,
                                       std::string_view field, Query query,
                                       const RunQuery& run_query, SearchStats& stats) {
  GroupCollector groups(selection.get_rows(), field, query.k);
  Filter exclusion{.kind = Filter::Kind::none_of};
  std::optional<Selection> remaining_rows;
  query.k *= overfetch_factor;
  for (bool is_first_round = true;; is_first_round = false) {
    const std::size_t initial_scanned_count = stats.codes.rows + stats.rescore.rows;
    const auto matches = run_query(remaining_rows ? *remaining_rows : selection, query);
    const auto round = groups.add_matches(matches);
    if (groups.get_missing_count() == 0 || matches.size() < query.k) break;

    // New groups still appear in the second half of the matches, so the groups are small. One
    // search with a larger k then costs less than evaluating a filter on a large table.
    if (is_first_round && 2 * round.last_new_rank >= matches.size()) {
      query.k *= overfetch_factor;
      continue;
    }
    if (const auto terms = groups.take_new_terms(); !terms.empty()) {
      const StageTimer timer(stats.filter);
      for (const std::string& term : terms)
        exclusion.ranges.push_back(TermRange::make_single_term(term));
      remaining_rows.emplace(selection.get_rows(), Filter{.children = {exclusion, filter}});
    }
    const std::size_t scanned_count = stats.codes.rows + stats.rescore.rows - initial_scanned_count;
    query.k = std::max(overfetch_factor * (groups.get_missing_count() + round.unindexed_count),
                       scanned_count / scanned_rows_per_ranked_row);
    QueryProgress::poll();
  }
  return groups.take_sorted_matches();
}

}  // namespace bitsieve
