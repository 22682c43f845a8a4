#pragma once

#include <span>
#include <vector>

#include "engine/graph/beam.hpp"

namespace bitsieve {

/// The HNSW neighbour selection heuristic (Malkov and Yashunin, algorithm 4), on binary codes. In
/// order of distance, a candidate is selected unless it is *occluded*: closer to a selected
/// neighbour than to the source node.
class Pruner {
 public:
  Pruner(const Graph& graph, const Codebook& codebook) : graph_(graph), codebook_(codebook) {}

  /// Fills `out` with `node_ids` and their distances from `source_node`, nearest first.
  void rank_candidates(NodeId source_node, std::span<const NodeId> node_ids,
                       std::vector<Candidate>& out);

  /// Puts up to `max_count` of the sorted `candidates` in `selected_nodes`, and the others in
  /// `pruned_nodes`, nearest first. Candidates in `required_nodes` are always selected.
  void select_neighbours(NodeId source_node, std::span<const Candidate> candidates,
                         std::size_t max_count, std::span<const NodeId> required_nodes = {});

  std::vector<NodeId> selected_nodes;
  std::vector<NodeId> pruned_nodes;

 private:
  bool has_same_signs(NodeId a, NodeId b) const;
  void mark_occluded_candidates(NodeId selected_node, std::span<const Candidate> candidates,
                                std::size_t first);

  const Graph& graph_;
  const Codebook& codebook_;
  Estimator estimator_;
  std::vector<std::uint8_t> is_occluded_;
  std::vector<std::size_t> unoccluded_indices_;
  std::vector<const std::byte*> codes_;
  std::vector<float> distances_;
};

}  // namespace bitsieve
