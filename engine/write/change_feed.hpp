#pragma once

#include <utility>
#include <vector>

#include "engine/base/ranked_mutex.hpp"
#include "engine/store/row_table.hpp"

namespace bitsieve {

/// Records which rows were written or removed, for the pending epoch. One thread may record writes
/// while another takes the changes.
class ChangeFeed {
 public:
  struct Changes {
    /// If set, any row may have changed, and the lists are empty.
    bool is_incomplete = false;
    std::vector<Id> removed_ids{};
    /// The row ids of both the written and the removed rows.
    std::vector<RowId> row_ids{};
    /// The approximate memory of `removed_ids` and `row_ids`.
    std::size_t byte_count = 0;
  };

  /// Records one write. Call it after the write is published. `previous_table` is the table before
  /// the write.
  void record_write(const RowTable& previous_table, std::span<const RowId> removed_row_ids,
                    std::span<const RowId> added_row_ids) noexcept;

  /// Returns the changes since the previous call, and clears them.
  Changes take_changes() {
    const std::lock_guard lock(mutex_);
    return std::exchange(changes_, {});
  }

  /// Marks the changes as incomplete. Call it if taken changes could not be applied.
  void invalidate() {
    const std::lock_guard lock(mutex_);
    changes_ = {.is_incomplete = true};
  }

 private:
  LeafMutex mutex_;
  Changes changes_{.is_incomplete = true};
};

}  // namespace bitsieve
