#pragma once

#include "engine/graph/linker.hpp"
#include "engine/vector/vector_index.hpp"

namespace bitsieve {

/// Gives the graph, which knows nothing of storage, access to the live rows of a RowTable.
class LinkableTable final : public LinkableRows {
 public:
  /// `new_rows` belong to the last nodes of the graph, which are not yet in `index.live_nodes`. The
  /// arguments must outlive this object.
  LinkableTable(const RowTable& rows, const VectorIndex& index,
                std::span<const UnlinkedRow> new_rows = {})
      : rows_(rows),
        index_(index),
        new_rows_(new_rows),
        first_new_node_(index.graph->size() - new_rows.size()) {}

  bool accepts(NodeId node_id) const override {
    return to_index(node_id) >= first_new_node_ || index_.live_nodes.accepts(node_id);
  }
  RescoreVector get_rescore_vector(NodeId node_id) const override {
    const Location location = to_index(node_id) >= first_new_node_
                                  ? new_rows_[to_index(node_id) - first_new_node_].location
                                  : rows_.locate(index_.graph->get_row_id(node_id));
    return rows_.read_row(location).get_rescore_vector();
  }

 private:
  const RowTable& rows_;
  const VectorIndex& index_;
  std::span<const UnlinkedRow> new_rows_;
  std::size_t first_new_node_;
};

}  // namespace bitsieve
