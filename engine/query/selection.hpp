#pragma once

#include <vector>

#include "engine/query/filter.hpp"
#include "engine/store/row_table.hpp"

namespace bitsieve {

/// The live rows of a table that match a filter. It stores one bit per row, or no bits if the
/// filter is empty.
class Selection {
 public:
  /// `rows` must outlive the selection.
  explicit Selection(const RowTable& rows, const Filter& filter = {});

  const RowTable& get_rows() const { return rows_; }
  std::size_t size() const { return size_; }
  bool is_unfiltered() const { return masks_.empty(); }
  /// Returns the fraction of the table's rows that are selected.
  double get_selectivity() const {
    return is_unfiltered() ? 1 : static_cast<double>(size_) / static_cast<double>(rows_.size());
  }

  bool contains(Location location) const {
    return get_mask(get_block_number(location)).test(to_index(location));
  }

  const RowMask& get_mask(std::size_t block) const {
    return is_unfiltered() ? rows_.get_block_by_number(block).live_mask : masks_[block];
  }

 private:
  void add_segment(const SegmentBlocks& segment_blocks, const Filter& filter);
  void add_buffer(const WriteBuffer& buffer, const Filter& filter);

  const RowTable& rows_;
  std::size_t size_;
  /// Indexed by block number.
  std::vector<RowMask> masks_;
};

}  // namespace bitsieve
