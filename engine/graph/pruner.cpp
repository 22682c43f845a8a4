#include "engine/graph/pruner.hpp"

#include <algorithm>
#include <cmath>

namespace bitsieve {
namespace {

/// The maximum number of links to nodes with the same sign bits: enough to connect all duplicates
/// of a vector.
constexpr std::size_t max_duplicate_links = 4;

}  // namespace

void Pruner::rank_candidates(NodeId source_node, std::span<const NodeId> node_ids,
                             std::vector<Candidate>& out) {
  estimator_.set_source_code(codebook_, graph_.get_code(source_node));
  distances_.resize(node_ids.size());
  estimate_node_distances(graph_, estimator_, node_ids, distances_.data());
  out.clear();
  for (std::size_t i = 0; i < node_ids.size(); ++i) {
    if (!std::isnan(distances_[i])) out.push_back({distances_[i], node_ids[i]});
  }
  std::sort(out.begin(), out.end());
}

bool Pruner::has_same_signs(NodeId a, NodeId b) const {
  return std::memcmp(graph_.get_code(a), graph_.get_code(b), graph_.get_code_layout().sign_bytes) ==
         0;
}

void Pruner::mark_occluded_candidates(NodeId selected_node, std::span<const Candidate> candidates,
                                      std::size_t first) {
  unoccluded_indices_.clear();
  codes_.clear();
  for (std::size_t i = first; i < candidates.size(); ++i) {
    if (is_occluded_[i] != 0) continue;
    unoccluded_indices_.push_back(i);
    codes_.push_back(graph_.get_code(candidates[i].node_id));
  }
  if (unoccluded_indices_.empty()) return;
  distances_.resize(unoccluded_indices_.size());
  estimator_.set_source_code(codebook_, graph_.get_code(selected_node));
  estimator_.estimate_distances(codes_.data(), codes_.size(), 0, distances_.data());
  for (std::size_t i = 0; i < unoccluded_indices_.size(); ++i) {
    is_occluded_[unoccluded_indices_[i]] =
        distances_[i] < candidates[unoccluded_indices_[i]].distance ? 1 : 0;
  }
}

void Pruner::select_neighbours(NodeId source_node, std::span<const Candidate> candidates,
                               std::size_t max_count, std::span<const NodeId> required_nodes) {
  selected_nodes.clear();
  pruned_nodes.clear();
  is_occluded_.assign(candidates.size(), 0);
  std::size_t remaining_count = max_count - std::min(max_count, required_nodes.size());
  std::size_t duplicate_count = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const NodeId node_id = candidates[i].node_id;
    const bool is_required =
        std::find(required_nodes.begin(), required_nodes.end(), node_id) != required_nodes.end();
    // A duplicate has the same sign bits as `source_node`, so it must not occlude other candidates.
    const bool is_duplicate = has_same_signs(source_node, node_id);
    if (!is_required &&
        (remaining_count == 0 ||
         (is_duplicate ? duplicate_count >= max_duplicate_links : is_occluded_[i] != 0))) {
      pruned_nodes.push_back(node_id);
      continue;
    }
    selected_nodes.push_back(node_id);
    remaining_count -= is_required ? 0 : 1;
    duplicate_count += is_duplicate ? 1 : 0;
    if (!is_duplicate && remaining_count > 0) mark_occluded_candidates(node_id, candidates, i + 1);
  }
}

}  // namespace bitsieve
