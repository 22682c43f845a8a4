#include <doctest/doctest.h>

#include <random>

#include "engine/store/row_locations.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("RowLocations matches a std::vector after packing, edits and copies") {
  constexpr std::size_t row_id_limit = 6 * RowLocations::row_ids_per_page;
  std::mt19937_64 random(3);
  std::vector<RowLocations> tables(1);
  std::vector<std::vector<Location>> models{std::vector(row_id_limit, invalid_location)};
  const auto assign_run = [&](std::size_t first, std::size_t count) {
    const std::size_t block = 1 + random() % ((1U << 24) - 1);
    for (std::size_t i = 0; i < count && first + i < row_id_limit; ++i) {
      tables.back().edit(to_row_id(first + i)) = models.back()[first + i] = make_location(block, i);
    }
  };
  const auto pack_all_pages = [&] {
    for (std::size_t row_id = 0; row_id < row_id_limit; row_id += RowLocations::row_ids_per_page) {
      tables.back().pack_page(to_row_id(row_id));
    }
  };
  for (std::size_t first = 0; first < row_id_limit; first += 200) assign_run(first, 200);
  pack_all_pages();
  CHECK(tables.back().get_memory_bytes(row_id_limit) < row_id_limit / 10);
  for (int version = 0; version < 60; ++version) {
    tables.push_back(tables.back());
    models.push_back(models.back());
    const std::size_t first = random() % row_id_limit;
    assign_run(first, 1 + random() % max_block_rows);
    const std::size_t removed_index = random() % row_id_limit;
    tables.back().edit(to_row_id(removed_index)) = models.back()[removed_index] = invalid_location;
    pack_all_pages();
  }
  CHECK(tables.back().get_memory_bytes(row_id_limit) > row_id_limit);
  for (std::size_t version = 0; version < tables.size(); ++version) {
    std::vector<Location> actual(row_id_limit);
    for (std::size_t row_id = 0; row_id < row_id_limit; ++row_id)
      actual[row_id] = tables[version][to_row_id(row_id)];
    CHECK(actual == models[version]);
  }
}

}  // namespace
}  // namespace bitsieve::test
