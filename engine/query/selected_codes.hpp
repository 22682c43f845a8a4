#pragma once

#include <vector>

#include "engine/query/selection.hpp"
#include "engine/vector/vector_index.hpp"

namespace bitsieve {

/// The binary codes of some rows, in parallel arrays.
struct CodeList {
  std::vector<const std::byte*> codes;
  std::vector<RowId> row_ids;

  std::size_t size() const { return codes.size(); }
  void clear() {
    codes.clear();
    row_ids.clear();
  }
};

/// Relates a `Selection` to a `VectorIndex`: it accepts the nodes of the selected rows, and lists
/// their codes. Both must outlive it.
class SelectedCodes final : public NodeFilter {
 public:
  SelectedCodes(const VectorIndex& index, const Selection& selection)
      : index_(index), selection_(selection) {}

  bool accepts(NodeId node_id) const override {
    return index_.live_nodes.accepts(node_id) &&
           (selection_.is_unfiltered() ||
            selection_.contains(selection_.get_rows().locate(index_.graph->get_row_id(node_id))));
  }

  /// Appends the selected rows that have a node, from block `first_block` on, until `out` has at
  /// least `min_count` rows. Returns the block at which to continue.
  std::size_t append_linked_rows(std::size_t first_block, std::size_t min_count,
                                 CodeList& out) const;
  /// Appends the selected rows that have no node yet.
  void append_unlinked_rows(CodeList& out) const;
  /// Appends the rows of the nodes in `candidates`.
  void append_nodes(std::span<const Candidate> candidates, CodeList& out) const;

 private:
  const VectorIndex& index_;
  const Selection& selection_;
};

}  // namespace bitsieve
