#pragma once

#include "engine/base/cow_array.hpp"
#include "engine/graph/node_id.hpp"

namespace bitsieve {

/// The nodes of the live rows of one snapshot. Copies follow the rules of CowArray.
class LiveNodes final : public NodeFilter {
 public:
  std::size_t size() const { return size_; }
  /// Returns an exclusive upper bound of the members.
  std::size_t get_limit() const { return limit_; }

  bool accepts(NodeId node_id) const override {
    // Without deletions the bitmap is not read: in a large graph, that would miss the CPU cache.
    if (size_ == limit_) return to_index(node_id) < limit_;
    return (words_[to_index(node_id) / 64] >> to_index(node_id) % 64 & 1) != 0;
  }
  /// Returns a word in which bit i is set if node `64 * index + i` is live.
  std::uint64_t get_word(std::size_t index) const { return words_[index]; }

  /// Returns the nodes below `node_count` for which `is_live` is true.
  template <typename Predicate>
  static LiveNodes select(std::size_t node_count, Predicate is_live) {
    LiveNodes nodes;
    for (std::size_t first = 0; first < node_count; first += 64) {
      std::uint64_t word = 0;
      for (std::size_t index = first; index < std::min(node_count, first + 64); ++index)
        word |= std::uint64_t{is_live(to_node_id(index))} << index % 64;
      nodes.words_.edit(first / 64) = word;
      nodes.size_ += std::popcount(word);
    }
    nodes.limit_ = node_count;
    return nodes;
  }

  void insert(NodeId node_id) {
    if (accepts(node_id)) return;
    words_.edit(to_index(node_id) / 64) |= std::uint64_t{1} << to_index(node_id) % 64;
    limit_ = std::max(limit_, to_index(node_id) + 1);
    ++size_;
  }

  /// `node_id` may be `invalid_node_id`.
  void erase(NodeId node_id) {
    if (!accepts(node_id)) return;
    words_.edit(to_index(node_id) / 64) &= ~(std::uint64_t{1} << to_index(node_id) % 64);
    --size_;
  }

 private:
  CowArray<std::uint64_t> words_;
  std::size_t size_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace bitsieve
