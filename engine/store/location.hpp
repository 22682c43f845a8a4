#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/store/block.hpp"

namespace bitsieve {

/// The address of a row in a RowTable: its block's number times `max_block_rows`, plus its index in
/// the block.
enum class Location : std::uint32_t {};

/// Block 0 is never used.
inline constexpr Location invalid_location{};

constexpr Location make_location(std::size_t block_number, std::size_t index) {
  return static_cast<Location>(block_number * max_block_rows + index);
}
constexpr std::size_t get_block_number(Location location) {
  return static_cast<std::size_t>(location) / max_block_rows;
}
constexpr std::size_t to_index(Location location) {
  return static_cast<std::size_t>(location) % max_block_rows;
}

}  // namespace bitsieve
