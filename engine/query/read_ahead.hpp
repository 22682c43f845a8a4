#pragma once

#include <vector>

#include "engine/base/process.hpp"
#include "engine/query/selection.hpp"

namespace bitsieve {

/// Prefetches rows for a sequential scan. Segments are mapped for random access, so a scan would
/// otherwise block on the disk at each page. Prefetching starts after the first major page fault;
/// until then the overhead is negligible.
class ReadAhead {
 public:
  /// `selection` must outlive this object.
  ReadAhead(const Selection& selection, RowPart part) : selection_(selection), part_(part) {}

  /// Must be called before `block` is read, in ascending block order.
  void advance_to(std::size_t block);

  /// Calls `visit` with the location of every selected row.
  template <typename Visitor>
  void for_each(Visitor visit) {
    for (std::size_t block = 1; block < selection_.get_rows().get_block_limit(); ++block) {
      advance_to(block);
      selection_.get_mask(block).for_each(
          [&](std::size_t index) { visit(make_location(block, index)); });
    }
  }

 private:
  const Selection& selection_;
  RowPart part_;
  std::uint64_t initial_major_faults_ = get_page_faults().major;
  /// Whether a major page fault has occurred since construction.
  bool is_cold_ = false;
  std::size_t current_block_ = 0;
  std::size_t rows_since_fault_check_ = 0;
  /// The first block that has not been prefetched.
  std::size_t next_prefetch_block_ = 0;
  /// The number of rows that have been prefetched but not yet read.
  std::size_t prefetched_row_count_ = 0;
};

}  // namespace bitsieve
