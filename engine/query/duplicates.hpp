#pragma once

#include <vector>

#include "engine/query/selection.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// See `Database::duplicates`.
std::vector<std::vector<Id>> find_duplicates(const Snapshot& snapshot, const Selection& selection,
                                             double threshold, std::size_t thread_count);

}  // namespace bitsieve
