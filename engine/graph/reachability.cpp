#include "engine/graph/reachability.hpp"

#include "engine/base/progress_phase.hpp"

namespace bitsieve {

std::vector<NodeId> find_unreachable_nodes(const Graph& graph, const EntryPoints& entry_points,
                                           const NodeFilter& live_filter) {
  const std::size_t node_count = graph.size();
  NodeSet reached_nodes;
  NodeSet expanded_nodes;
  reached_nodes.grow(node_count);
  expanded_nodes.grow(node_count);
  for (const NodeId entry : entry_points.centroid_entries) reached_nodes.insert(entry);
  const ProgressPhase phase("checking reachability", node_count);
  std::size_t expanded_count = 0;
  // Repeated passes in node id order read memory sequentially, and need no queue.
  for (bool has_progress = true; has_progress;) {
    has_progress = false;
    reached_nodes.for_each([&](NodeId node_id) {
      if (expanded_nodes.contains(node_id)) return;
      if (++expanded_count % 4096 == 0) phase.report(expanded_count);
      expanded_nodes.insert(node_id);
      has_progress = true;
      Links links;
      graph.read_links(node_id, links);
      for (const NodeId link : links) {
        if (to_index(link) < node_count) reached_nodes.insert(link);
      }
    });
  }
  std::vector<NodeId> unreachable_nodes;
  for (std::size_t index = 0; index < node_count; ++index) {
    const NodeId node_id = to_node_id(index);
    if (!reached_nodes.contains(node_id) && live_filter.accepts(node_id) &&
        graph.is_linked(node_id))
      unreachable_nodes.push_back(node_id);
  }
  return unreachable_nodes;
}

}  // namespace bitsieve
