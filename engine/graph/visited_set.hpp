#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "engine/graph/node_id.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {

/// A lossy set of the nodes that a search has visited, stored as a direct-mapped cache. An evicted
/// node is only scored again, so the table stays small at any node count and needs no collision
/// resolution.
class VisitedSet {
 public:
  void reset(std::size_t beam_size) {
    cells_.assign(std::bit_ceil(std::clamp<std::size_t>(beam_size * 160, 4096, 1 << 21)), 0);
    index_bits_ = std::countr_zero(cells_.size());
  }

  /// Marks the `codes_per_run` nodes from `first`, which is a multiple of that number.
  void insert_run(NodeId first) {
    const std::uint16_t tag = compute_tag(first, index_bits_);
    std::fill_n(&cells_[(to_index(first) + tag * tag_stride) & (cells_.size() - 1)], codes_per_run,
                tag);
  }

  /// Marks `node_ids` as visited, moves the previously unvisited ones to the front, and returns
  /// their count.
  std::size_t keep_unvisited(std::span<NodeId> node_ids) {
    std::uint16_t* const cells = cells_.data();
    const std::size_t mask = cells_.size() - 1;
    const unsigned index_bits = index_bits_;
    std::size_t unvisited_count = 0;
    for (const NodeId node_id : node_ids) {
      const std::uint16_t tag = compute_tag(node_id, index_bits);
      std::uint16_t& cell = cells[(to_index(node_id) + tag * tag_stride) & mask];
      node_ids[unvisited_count] = node_id;
      unvisited_count += cell != tag ? 1 : 0;
      cell = tag;
    }
    return unvisited_count;
  }

 private:
  /// Offsets each tag's nodes in the table, by whole runs.
  static constexpr std::size_t tag_stride = codes_per_run;

  /// The cell index (at least 12 bits) and 15 tag bits distinguish at least 2^27 nodes. The top bit
  /// distinguishes a tag from an empty cell.
  static std::uint16_t compute_tag(NodeId node_id, unsigned index_bits) {
    return static_cast<std::uint16_t>(to_index(node_id) >> index_bits | 0x8000);
  }

  std::vector<std::uint16_t> cells_;
  unsigned index_bits_ = 0;
};

}  // namespace bitsieve
