#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/base/pages.hpp"

namespace bitsieve {

/// An array of up to 2^32 items of one size. Items never move, so other threads may read the array
/// while it grows.
class ChunkedArray {
 public:
  static constexpr std::size_t items_per_chunk = std::size_t{1} << 16;

  explicit ChunkedArray(std::size_t item_bytes);

  std::size_t get_item_bytes() const { return item_bytes_; }
  std::byte* operator[](std::size_t index) const {
    return chunks_[index / items_per_chunk] + index % items_per_chunk * item_bytes_;
  }

  /// Makes the first `count` items addressable. New items are zero, and use no memory until they
  /// are written.
  void reserve(std::size_t count);
  /// Appends a chunk without copying it, so that processes can share its pages. `owner` keeps
  /// `items` alive.
  void borrow_chunk(std::span<std::byte> items, std::shared_ptr<void> owner);

 private:
  std::size_t item_bytes_;
  std::byte** chunks_;
  std::size_t chunk_count_ = 0;
  std::vector<std::shared_ptr<void>> owners_;
};

}  // namespace bitsieve
