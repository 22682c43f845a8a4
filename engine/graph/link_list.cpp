#include "engine/graph/link_list.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "engine/base/bytes.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {
namespace {

/// The two extra words allow an 8-byte access at the last link.
using PackedWords = std::array<std::uint32_t, max_list_bytes / sizeof(std::uint32_t) + 2>;

/// An in-degree that reaches this value is never changed by an increment or a decrement.
constexpr std::uint8_t saturated_in_degree = 255;

template <typename T>
T load_acquire(T& value) {
  return std::atomic_ref(value).load(std::memory_order_acquire);
}

template <typename T>
void store_release(T& target, std::size_t value) {
  std::atomic_ref(target).store(static_cast<T>(value), std::memory_order_release);
}

std::size_t compute_link_bits(std::size_t max_node_id) { return std::bit_width(max_node_id | 1); }

}  // namespace

std::size_t LinkList::compute_capacity(std::size_t bytes, std::size_t node_count) {
  return std::min(max_links, (bytes - sizeof(Header)) * 8 / compute_link_bits(node_count - 1));
}

bool LinkList::is_well_formed() const {
  return header_->sequence % 2 == 0 && header_->count <= max_links && header_->link_bits <= 32 &&
         std::size_t{header_->count} * header_->link_bits <= word_count_ * 32;
}

std::size_t LinkList::read(std::size_t node_count, NodeId* out) const {
  static const auto unpack = get_kernels().unpack_links;
  for (;; std::this_thread::yield()) {
    const std::uint8_t sequence = load_acquire(header_->sequence);
    const std::size_t count = load_acquire(header_->count);
    const std::size_t link_bits = load_acquire(header_->link_bits);
    const std::size_t max_node_id = unpack(get_packed_words(), word_count_, link_bits, count, out);
    if (sequence % 2 != 0 || sequence != load_acquire(header_->sequence)) continue;
    if (max_node_id < node_count) return count;
    const auto is_out_of_range = [=](NodeId node_id) { return to_index(node_id) >= node_count; };
    return std::remove_if(out, out + count, is_out_of_range) - out;
  }
}

void LinkList::write(std::span<const NodeId> node_ids) {
  std::size_t all_bits = 0;
  for (const NodeId node_id : node_ids) all_bits |= to_index(node_id);
  const std::size_t link_bits = compute_link_bits(all_bits);
  PackedWords words{};
  for (std::size_t i = 0, bit = 0; i < node_ids.size(); ++i, bit += link_bits) {
    const std::uint64_t shifted = std::uint64_t{to_index(node_ids[i])} << (bit % 32);
    words[bit / 32] |= static_cast<std::uint32_t>(shifted);
    words[bit / 32 + 1] |= static_cast<std::uint32_t>(shifted >> 32);
  }
  publish_words(words.data(), node_ids.size(), link_bits);
}

void LinkList::unlink() {
  publish_words(PackedWords{}.data(), 0, 0);
  store_release(header_->in_degree, 0);
}

void LinkList::publish_words(const std::uint32_t* words, std::size_t count, std::size_t link_bits) {
  const std::size_t sequence = load_acquire(header_->sequence);
  store_release(header_->sequence, sequence + 1);
  for (std::size_t i = 0; i < word_count_; ++i) store_release(get_packed_words()[i], words[i]);
  store_release(header_->count, count);
  store_release(header_->link_bits, link_bits);
  store_release(header_->sequence, sequence + 2);
}

void LinkList::increment_in_degree() {
  std::atomic_ref count(header_->in_degree);
  std::uint8_t expected = count.load(std::memory_order_relaxed);
  while (expected != saturated_in_degree && !count.compare_exchange_weak(expected, expected + 1)) {
  }
}

bool LinkList::decrement_in_degree(std::size_t min_in_degree) {
  std::atomic_ref count(header_->in_degree);
  for (std::uint8_t expected = count.load(std::memory_order_relaxed); expected > min_in_degree;) {
    if (expected == saturated_in_degree || count.compare_exchange_weak(expected, expected - 1))
      return true;
  }
  return false;
}

}  // namespace bitsieve
