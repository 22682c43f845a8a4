#pragma once

#include "engine/graph/graph.hpp"

/// The layout of the sections of a graph file, which its writer and its reader share.
namespace bitsieve {

/// The start of section 0. The entry points follow it, and in a full file the partitions.
struct GraphHeader {
  std::uint64_t is_full;
  /// The size of a code plus that of a link list.
  std::uint64_t record_bytes;
  std::uint64_t node_count;
  /// Format 1 lacks this field: its node ids are row ids.
  std::uint64_t row_id_limit;
};

/// In a delta file, each later section holds a `ChangeKind`, an array of node ids, and an item for
/// each node.
enum class ChangeKind : std::uint64_t {
  codes,  ///< Format 1 only.
  lists,
  nodes,  ///< The item is a code, then a row id.
};

inline std::size_t get_item_bytes(const GraphLayout& layout, ChangeKind kind) {
  if (kind == ChangeKind::lists) return layout.list_bytes;
  return layout.code.bytes + (kind == ChangeKind::nodes ? sizeof(RowId) : 0);
}

}  // namespace bitsieve
