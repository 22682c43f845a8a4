#pragma once

#include <span>

#include "engine/query/rescorer.hpp"
#include "engine/query/selection.hpp"

namespace bitsieve {

/// Adds every row of `selection`, except the one at `excluded_location`, to each of `rescorers`.
///
/// It reads the rescore vectors, which are a quarter of the size of the originals. The result is
/// still exact, because their error bounds are deterministic. Each row is read and verified once
/// for all queries.
void run_exact_scan(const Selection& selection, Location excluded_location,
                    std::span<Rescorer* const> rescorers);

}  // namespace bitsieve
