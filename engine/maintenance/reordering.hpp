#pragma once

#include "engine/maintenance/indexer.hpp"
#include "engine/store/database_directory.hpp"

/// Reordering replaces the graph with one whose nodes are all in partitions, and which has no
/// reclaimed nodes. Logs and segments name only rows, so no file but the graph's changes.
namespace bitsieve {

/// Determines how many unordered or reclaimed nodes make a reordering due. Except for `always`,
/// each is a fraction of all nodes, so the work is amortized constant for each written row.
enum class ReorderingPolicy : std::uint8_t {
  background,  ///< Rarely while rows are queued, and more often when idle.
  thorough,    ///< After a change of a few percent.
  always,      ///< After any change.
};

bool is_reordering_due(const Snapshot& snapshot, const Indexer& indexer, ReorderingPolicy policy);

/// Call after a reordering fails. No other is due, except with `always`, until more rows change.
void postpone_reordering(const Snapshot& snapshot, Indexer& indexer);

/// Writes the reordered graph to the full graph file `name`, and publishes it. Returns the file,
/// which the caller must finish. If it throws, either graph may be current.
///
/// It needs 12 bytes per node besides the graph: searches use a mapping of the file while the old
/// graph is freed, and then a copy of it.
SectionFileWriter reorder_graph(const Indexer::GraphLock& lock, const DatabaseDirectory& directory,
                                FileName name);

}  // namespace bitsieve
