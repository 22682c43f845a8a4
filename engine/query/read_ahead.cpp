#include "engine/query/read_ahead.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t rows_per_fault_check = 128;
constexpr std::size_t max_prefetched_rows = 2048;

}  // namespace

void ReadAhead::advance_to(std::size_t block) {
  if (block <= current_block_ || selection_.get_mask(block) == RowMask{}) return;
  current_block_ = block;
  const std::size_t row_count = selection_.get_mask(block).count();
  if (!is_cold_) {
    if (rows_since_fault_check_ >= rows_per_fault_check) {
      is_cold_ = get_page_faults().major != initial_major_faults_;
      rows_since_fault_check_ = 0;
    }
    rows_since_fault_check_ += row_count;
    next_prefetch_block_ = block;
    if (!is_cold_) return;
  }
  std::vector<Location> locations;
  for (; next_prefetch_block_ < selection_.get_rows().get_block_limit() &&
         prefetched_row_count_ + locations.size() < max_prefetched_rows;
       ++next_prefetch_block_) {
    selection_.get_mask(next_prefetch_block_).for_each([&](std::size_t index) {
      locations.push_back(make_location(next_prefetch_block_, index));
    });
  }
  selection_.get_rows().prefetch_rows(locations, part_);
  prefetched_row_count_ += locations.size() - row_count;
}

}  // namespace bitsieve
