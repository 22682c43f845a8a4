#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace bitsieve::test {

enum class Scenario : std::uint8_t {
  random_calls,
  /// Each write replaces all rows with a new tight cluster, so that centroids are reused.
  changing_topics,
  /// Starts from the database in tests/data/format-1.
  format_1,
};

struct SimulationSettings {
  std::uint64_t seed = 0;
  /// Runs maintenance on background threads, which is realistic but not deterministic.
  bool has_background_threads = false;
  /// The sync to omit, as `SimulationResult::syncs` names it.
  std::string skipped_sync{};
  Scenario scenario = Scenario::random_calls;
};

struct SimulationResult {
  /// The number of power failures that were recovered and checked, including those during a
  /// recovery.
  std::size_t crash_points = 0;
  /// The numbers of successful calls that reordered the graph, that reordered a graph of format 1,
  /// and that reused the index of a centroid.
  std::size_t reordering_count = 0;
  std::size_t format_migration_count = 0;
  std::size_t centroid_reuse_count = 0;
  std::set<std::string> syncs{};
  /// The message of the first failed check, or empty.
  std::string failure{};
};

/// Runs several sessions of random writes, maintenance and disk faults on one database. Each
/// session ends in a close, a kill or a power failure. Before each disk operation, it simulates a
/// power failure on a copy and recovers that. The copy must equal the reference model after a
/// prefix of the batches that includes every durable batch.
SimulationResult simulate(const SimulationSettings& settings);

}  // namespace bitsieve::test
