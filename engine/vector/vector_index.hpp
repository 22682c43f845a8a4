#pragma once

#include <memory>

#include "engine/graph/entry_points.hpp"
#include "engine/vector/calibration.hpp"
#include "engine/vector/live_nodes.hpp"
#include "engine/vector/unlinked_row_queue.hpp"

namespace bitsieve {

/// The search structures of one dense vector field, as of one commit. Each live row either has a
/// node in `live_nodes`, or is in `unlinked_rows`.
struct VectorIndex {
  /// Shared by the snapshots of an epoch.
  std::shared_ptr<Codebook> codebook;
  /// Shared by the snapshots between two reorderings, and modified while they are searched.
  std::shared_ptr<Graph> graph;
  LiveNodes live_nodes;
  std::shared_ptr<const EntryPoints> entry_points;
  UnlinkedRowQueue unlinked_rows;
  std::shared_ptr<const Calibration> calibration;

  /// Returns `invalid_node_id` unless `row_id` has a node in `live_nodes`.
  NodeId find_live_node(RowId row_id) const {
    const NodeId node_id = graph->find_node(row_id);
    return live_nodes.accepts(node_id) ? node_id : invalid_node_id;
  }

  /// Returns the fraction of the nodes that are in partitions.
  float compute_ordered_fraction() const {
    const std::size_t ordered_count = graph->partitions.get_node_count();
    return static_cast<float>(ordered_count) /
           static_cast<float>(std::max({ordered_count, live_nodes.get_limit(), std::size_t{1}}));
  }
};

}  // namespace bitsieve
