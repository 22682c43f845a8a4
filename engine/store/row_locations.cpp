#include "engine/store/row_locations.hpp"

#include <utility>

namespace bitsieve {

Location& RowLocations::edit(RowId row_id) {
  const std::size_t page_index = to_index(row_id) / row_ids_per_page;
  if (!runs_[page_index].empty()) {
    Location* const locations = &unpacked_locations_.edit(page_index * row_ids_per_page);
    const Runs runs = std::exchange(runs_.edit(page_index), {});
    for (std::size_t index = 0; index < row_ids_per_page; ++index)
      locations[index] = runs.get_location(index);
    --packed_page_count_;
  }
  return unpacked_locations_.edit(to_index(row_id));
}

void RowLocations::pack_page(RowId row_id) {
  const std::size_t page_index = to_index(row_id) / row_ids_per_page;
  if (!runs_[page_index].empty()) return;
  Runs runs;
  runs.ends.fill(row_ids_per_page);
  std::size_t run_count = 0;
  for (std::uint16_t index = 0; index < row_ids_per_page; ++index) {
    const auto base_location =
        static_cast<std::uint32_t>(unpacked_locations_[page_index * row_ids_per_page + index]) -
        index;
    if (run_count > 0 && base_location == runs.base_locations[run_count - 1]) continue;
    if (run_count == Runs::max_count) return;
    if (run_count > 0) runs.ends[run_count - 1] = index;
    runs.base_locations[run_count++] = base_location;
  }
  runs_.edit(page_index) = runs;
  unpacked_locations_.clear_leaf(page_index * row_ids_per_page);
  ++packed_page_count_;
}

std::size_t RowLocations::get_memory_bytes(std::size_t row_id_limit) const {
  return (row_id_limit - packed_page_count_ * row_ids_per_page) * sizeof(Location) +
         packed_page_count_ * sizeof(Runs);
}

}  // namespace bitsieve
