#pragma once

#include "engine/base/page_vector.hpp"
#include "engine/base/thread_pool.hpp"
#include "engine/graph/graph.hpp"
#include "engine/quantize/noise_shaper.hpp"

namespace bitsieve {

/// A new order of a graph's linked nodes.
struct NodeOrder {
  /// For each new node id, the current one.
  PageVector<NodeId> old_node_ids;
  /// For each current node id, the new one, or `invalid_node_id` if the node is not linked.
  PageVector<NodeId> new_node_ids;
  PartitionTree partitions;
};

/// Assigns the linked nodes of `graph` to partitions, starting from its current ones. It takes
/// linear time and 12 bytes per node, and reads no row. `shaper`, which may be null, shapes the
/// codes of the centroids. The graph must not change meanwhile.
NodeOrder compute_node_order(const Graph& graph, const Codebook& codebook,
                             const NoiseShaper* shaper, ThreadPool& pool);

}  // namespace bitsieve
