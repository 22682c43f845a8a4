#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/query/searcher.hpp"

namespace bitsieve {

/// Runs a query on a selection, and adds its work to the statistics that the caller keeps.
using RunQuery = std::function<std::span<const Match>(const Selection&, const Query&)>;

/// Groups rows by `field`, and returns the best row of each of the best `query.k` groups, best
/// first. `selection` holds the rows that pass `filter`. `run_query` accumulates into `stats`, and
/// this adds the filter time.
///
/// While groups are missing, it excludes those that it has found through the metadata index and
/// searches the remaining rows, so the rows of a large group are not all ranked.
std::vector<Match> find_best_of_groups(const Selection& selection, const Filter& filter,
                                       std::string_view field, Query query,
                                       const RunQuery& run_query, SearchStats& stats);

}  // namespace bitsieve
