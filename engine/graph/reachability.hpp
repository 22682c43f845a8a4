#pragma once

#include <vector>

#include "engine/graph/entry_points.hpp"

namespace bitsieve {

/// Returns the linked, live nodes to which there is no path from the centroid entries.
std::vector<NodeId> find_unreachable_nodes(const Graph& graph, const EntryPoints& entry_points,
                                           const NodeFilter& live_filter);

}  // namespace bitsieve
