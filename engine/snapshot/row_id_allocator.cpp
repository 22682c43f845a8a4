#include "engine/snapshot/row_id_allocator.hpp"

#include <algorithm>

namespace bitsieve {

RowIdAllocator::RowIdAllocator(Snapshot& initial_snapshot) {
  std::vector<RowId> free_row_ids;
  for (std::size_t index = 0; index < initial_snapshot.rows->counters.row_id_limit; ++index) {
    const RowId row_id = to_row_id(index);
    if (!initial_snapshot.rows->is_live(row_id) &&
        initial_snapshot.vector_index.graph->find_linked_node(row_id) == invalid_node_id)
      free_row_ids.push_back(row_id);
  }
  release(free_row_ids);
  initial_snapshot.row_id_lease = std::make_shared<Lease>();
}

std::vector<RowId> RowIdAllocator::allocate(std::size_t count) {
  const std::lock_guard lock(pool_->mutex);
  std::vector<RowId> row_ids;
  while (row_ids.size() < count && !pool_->free_lists.empty()) {
    std::vector<RowId>& free_list = pool_->free_lists.front();
    for (; row_ids.size() < count && !free_list.empty(); free_list.pop_back())
      row_ids.push_back(free_list.back());
    if (free_list.empty()) pool_->free_lists.pop_front();
  }
  std::sort(row_ids.begin(), row_ids.end());
  return row_ids;
}

void RowIdAllocator::release(std::span<const RowId> row_ids) {
  const std::lock_guard lock(pool_->mutex);
  if (!row_ids.empty()) pool_->free_lists.emplace_front(row_ids.rbegin(), row_ids.rend());
}

void RowIdAllocator::release_after(std::vector<RowId> row_ids, Snapshot& next_snapshot) {
  if (row_ids.empty()) return;
  // The list node is allocated here, because the lease's action must not throw.
  std::list<std::vector<RowId>> free_lists;
  free_lists.push_back(std::move(row_ids));
  Lease::renew(next_snapshot.row_id_lease,
               [pool = pool_, free_lists = std::move(free_lists)]() mutable {
                 const std::lock_guard lock(pool->mutex);
                 pool->free_lists.splice(pool->free_lists.end(), free_lists);
               });
}

}  // namespace bitsieve
