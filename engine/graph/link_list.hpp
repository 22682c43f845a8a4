#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "bitsieve/options.hpp"
#include "engine/graph/node_id.hpp"

namespace bitsieve {

inline constexpr std::size_t max_links = max_degree;

/// Returns the size of a list with a 4-byte header and `degree` links of 26 bits (67 million
/// nodes).
constexpr std::size_t compute_list_bytes(std::size_t degree) {
  return 4 + (degree * 26 + 31) / 32 * 4;
}
inline constexpr std::size_t max_list_bytes = compute_list_bytes(max_links);

/// A node's neighbours, unpacked.
struct Links {
  std::array<NodeId, max_links> node_ids;
  std::size_t size = 0;

  const NodeId* begin() const { return node_ids.data(); }
  const NodeId* end() const { return node_ids.data() + size; }
};

/// A view of a stored adjacency list: a 4-byte header, then node ids bit-packed at the width of the
/// largest. A small graph therefore fits more links in a list, and growth never repacks one.
///
/// A sequence lock allows one writer and any number of readers. Readers never block the writer:
/// they retry if `sequence` was odd or changed during the read.
class LinkList {
 public:
  LinkList(const std::byte* start, std::size_t bytes)
      : header_(reinterpret_cast<Header*>(const_cast<std::byte*>(start))),
        word_count_((bytes - sizeof(Header)) / sizeof(std::uint32_t)) {}

  /// Returns how many node ids below `node_count` fit in a list of size `bytes`.
  static std::size_t compute_capacity(std::size_t bytes, std::size_t node_count);

  /// Returns whether the node is part of the graph, possibly with no neighbours.
  bool is_linked() const {
    return std::atomic_ref(header_->link_bits).load(std::memory_order_acquire) != 0;
  }

  /// Returns whether a list loaded from a file is safe to `read`.
  bool is_well_formed() const;

  /// Writes the neighbours below `node_count` to `out`, which has capacity for `max_links`, and
  /// returns their count.
  std::size_t read(std::size_t node_count, NodeId* out) const;
  void write(std::span<const NodeId> node_ids);
  void unlink();

  /// Returns the number of lists that link to this node. It saturates at 255.
  std::size_t get_in_degree() const {
    return std::atomic_ref(header_->in_degree).load(std::memory_order_relaxed);
  }
  /// Only for a list that no other thread can access.
  void set_in_degree(std::size_t in_degree) {
    header_->in_degree = static_cast<std::uint8_t>(in_degree);
  }
  void increment_in_degree();
  /// Returns false, and changes nothing, if the in-degree is at most `min_in_degree`.
  bool decrement_in_degree(std::size_t min_in_degree);

 private:
  struct Header {
    std::uint8_t in_degree;
    std::uint8_t sequence;
    std::uint8_t count;
    /// The width of each packed node id in bits, or 0 if the node is unlinked.
    std::uint8_t link_bits;
  };

  std::uint32_t* get_packed_words() const { return reinterpret_cast<std::uint32_t*>(header_ + 1); }
  void publish_words(const std::uint32_t* words, std::size_t count, std::size_t link_bits);

  Header* header_;
  std::size_t word_count_;
};

}  // namespace bitsieve
