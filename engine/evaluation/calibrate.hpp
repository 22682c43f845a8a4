#pragma once

#include <stop_token>

#include "engine/base/thread_pool.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// A database with fewer rows is always scanned, which at that size is as fast as a graph search.
inline constexpr std::size_t min_calibrated_rows = 4096;

/// Measures the recall and cost of graph search against a scan, on the tuning queries or else on
/// stored rows. A stored row is excluded from its own search, because its links lead directly to
/// its neighbours. Throws `cancelled` if `stop_token` is signalled, or if node reclamation makes
/// the snapshot's graph outdated.
Calibration calibrate_search(const Snapshot& snapshot, ThreadPool& pool,
                             const std::stop_token& stop_token);

}  // namespace bitsieve
