#pragma once

#include <array>
#include <cstdint>

#include "engine/base/cow_array.hpp"
#include "engine/store/location.hpp"

namespace bitsieve {

/// Maps each row id to its Location, initially `invalid_location`. Copies follow the rules of
/// CowArray.
///
/// Rows that were added in order are stored in order, so a page of row ids usually maps to a few
/// runs of consecutive locations. `pack_page` run-length encodes such a page, and `edit` unpacks it
/// again.
class RowLocations {
 public:
  static constexpr std::size_t row_ids_per_page = CowArray<Location>::elements_per_leaf;

  Location operator[](RowId row_id) const {
    const Runs& runs = runs_[to_index(row_id) / row_ids_per_page];
    return runs.empty() ? unpacked_locations_[to_index(row_id)]
                        : runs.get_location(to_index(row_id) % row_ids_per_page);
  }

  Location& edit(RowId row_id);
  /// Packs the page that contains `row_id`, unless it has more than `Runs::max_count` runs.
  void pack_page(RowId row_id);
  std::size_t get_memory_bytes(std::size_t row_id_limit) const;

 private:
  struct Runs {
    /// Twice the number of full blocks in a page, to allow for the partial blocks that end
    /// segments.
    static constexpr std::size_t max_count = 2 * row_ids_per_page / max_block_rows;

    bool empty() const { return ends[0] == 0; }
    Location get_location(std::size_t index) const {
      std::size_t run = 0;
      for (const std::uint16_t end : ends) run += end <= index ? 1 : 0;
      return Location{static_cast<std::uint32_t>(base_locations[run] + index)};
    }

    /// The exclusive end index of each run in the page. It is `row_ids_per_page` for an unused run.
    std::array<std::uint16_t, max_count> ends{};
    /// For each run, a row's location minus its index in the page, modulo 2^32.
    std::array<std::uint32_t, max_count> base_locations{};
  };

  CowArray<Runs> runs_;
  CowArray<Location> unpacked_locations_;
  std::size_t packed_page_count_ = 0;
};

}  // namespace bitsieve
