#pragma once

#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

DatabaseSettings collect_settings(const Settings& settings, const CommitCounters& counters);

/// Returns all statistics except `Stats::queries`, which the handle maintains.
Stats collect_stats(const DatabaseDirectory& directory, const Snapshot& snapshot);

TierBytes measure_tier_bytes(const Snapshot& snapshot);

/// Returns the total size of the numbered files of `epoch`.
std::size_t measure_disk_bytes(const DatabaseDirectory& directory, std::uint64_t epoch);

}  // namespace bitsieve
