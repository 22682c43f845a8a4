#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace bitsieve {

/// A set of dense ids, stored as a bitmap. `Index` is a 32-bit enumeration.
template <typename Index>
class IndexSet {
 public:
  /// Extends the bitmap to cover every id below `limit`.
  void grow(std::size_t limit) {
    if (words_.size() * 64 < limit) words_.resize((limit + 63) / 64);
  }

  void insert_all(const IndexSet& other) {
    grow(64 * other.words_.size());
    for (std::size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }

  bool contains(Index id) const {
    return std::to_underlying(id) / 64 < words_.size() &&
           (words_[std::to_underlying(id) / 64] & get_bit_mask(id)) != 0;
  }

  /// Several threads may insert at once.
  void insert(Index id) {
    std::atomic_ref word(words_[std::to_underlying(id) / 64]);
    if ((word.load(std::memory_order_relaxed) & get_bit_mask(id)) == 0) {
      word.fetch_or(get_bit_mask(id), std::memory_order_relaxed);
    }
  }

  /// A faster `insert` for a set that only one thread uses.
  void insert_unshared(Index id) { words_[std::to_underlying(id) / 64] |= get_bit_mask(id); }

  void erase(Index id) { words_[std::to_underlying(id) / 64] &= ~get_bit_mask(id); }

  /// Retains the capacity, because freeing and regrowing a large set fragments the heap.
  void clear() { std::fill(words_.begin(), words_.end(), 0); }

  /// Returns the smallest member whose index is at least `first`, or the largest `Index`.
  Index find_next(std::size_t first) const {
    for (std::size_t i = first / 64; i < words_.size(); ++i) {
      const std::uint64_t word = words_[i] & ~std::uint64_t{0}
                                                 << (i == first / 64 ? first % 64 : 0);
      if (word != 0) return static_cast<Index>(64 * i + std::countr_zero(word));
    }
    return Index{0xffffffff};
  }

  std::size_t size() const {
    std::size_t count = 0;
    for (const std::uint64_t word : words_) count += std::popcount(word);
    return count;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t i = 0; i < words_.size(); ++i) {
      for (std::uint64_t word = words_[i]; word != 0; word &= word - 1) {
        visit(static_cast<Index>(64 * i + std::countr_zero(word)));
      }
    }
  }

 private:
  static std::uint64_t get_bit_mask(Index id) {
    return std::uint64_t{1} << (std::to_underlying(id) % 64);
  }

  std::vector<std::uint64_t> words_;
};

}  // namespace bitsieve
