#pragma once

#include "engine/base/row_id.hpp"

namespace bitsieve {

/// The position of a node in one `Graph`. Reordering gives a row another node id; its `RowId`
/// stays.
enum class NodeId : std::uint32_t {};

inline constexpr NodeId invalid_node_id{0xffffffff};
inline constexpr std::size_t max_node_ids = 0xffffffff;

constexpr std::size_t to_index(NodeId node_id) { return std::to_underlying(node_id); }
constexpr NodeId to_node_id(std::size_t index) { return static_cast<NodeId>(index); }

using NodeSet = IndexSet<NodeId>;

/// The indexes `[first, last)` of consecutive nodes or partitions.
struct IndexRange {
  std::uint32_t first;
  std::uint32_t last;

  std::size_t size() const { return last - first; }
};

/// Selects the nodes that a graph search may return. The search still traverses the other nodes.
class NodeFilter {
 public:
  virtual bool accepts(NodeId node_id) const = 0;

 protected:
  ~NodeFilter() = default;
};

}  // namespace bitsieve
