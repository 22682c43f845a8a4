#pragma once

#include <memory>

#include "engine/store/row_table.hpp"
#include "engine/vector/vector_index.hpp"

namespace bitsieve {

/// The state that a query reads, as of one commit.
struct Snapshot {
  std::shared_ptr<const RowTable> rows;
  VectorIndex vector_index;
  /// While it exists, no row id that this snapshot can reach is reused for another row.
  std::shared_ptr<Lease> row_id_lease;

  /// Returns whether more than 0.2% of `rows` may have been removed from the graph since this
  /// snapshot was published, which would lower the recall of a graph search.
  bool is_graph_outdated() const {
    return vector_index.graph->reclaimed_change_count >
           rows->counters.change_count + rows->size() / 500;
  }
};

}  // namespace bitsieve
