#pragma once

#include <list>
#include <memory>
#include <vector>

#include "engine/base/ranked_mutex.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// Allocates the row ids of deleted rows to new rows.
///
/// A row id becomes free after three steps: reclamation removes its node from the graph, a
/// checkpoint saves that graph, and the last search that could reach the node ends.
class RowIdAllocator {
 public:
  /// `initial_snapshot` is the result of recovery. The constructor sets its `row_id_lease`.
  explicit RowIdAllocator(Snapshot& initial_snapshot);

  /// Returns up to `count` free row ids, in increasing order.
  std::vector<RowId> allocate(std::size_t count);
  void release(std::span<const RowId> row_ids);

  /// Frees `row_ids` once every snapshot older than `next_snapshot` is destroyed.
  void release_after(std::vector<RowId> row_ids, Snapshot& next_snapshot);

 private:
  struct Pool {
    LeafMutex mutex;
    std::list<std::vector<RowId>> free_lists;
  };

  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
};

}  // namespace bitsieve
