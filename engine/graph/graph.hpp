#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/check.hpp"
#include "engine/graph/chunked_array.hpp"
#include "engine/graph/link_list.hpp"
#include "engine/graph/partition_tree.hpp"
#include "engine/quantize/codec.hpp"

namespace bitsieve {

struct GraphLayout {
  /// Returns the layout of a new graph. A `degree` of 0 selects the default.
  static GraphLayout make(const Encoding& encoding, std::size_t degree);

  /// Returns the size of a node's code, link list and row id.
  std::size_t get_node_bytes() const { return code.bytes + list_bytes + sizeof(RowId); }

  CodeLayout code;
  /// The maximum number of links per node.
  std::size_t degree;
  std::size_t list_bytes;
};

/// The base layer of the proximity graph. Each node has a binary code, a link list and a row id,
/// which are in separate arrays, so that a partition's codes are contiguous.
///
/// The first nodes are *ordered*: `partitions` divides them into ranges of similar nodes. Later
/// nodes are appended, and no node id is reused; reordering creates another `Graph`. Searches may
/// run while the graph's owner and its worker threads append nodes and modify links.
class Graph {
 public:
  static constexpr std::size_t nodes_per_chunk = ChunkedArray::items_per_chunk;

  explicit Graph(const GraphLayout& layout);

  const GraphLayout& get_layout() const { return layout_; }
  const CodeLayout& get_code_layout() const { return layout_.code; }
  std::size_t get_degree() const { return layout_.degree; }
  std::size_t get_list_bytes() const { return layout_.list_bytes; }
  std::size_t size() const { return size_.load(std::memory_order_acquire); }
  std::size_t get_memory_bytes() const;

  /// Appends unlinked nodes, with zero codes and no rows, until there are `node_count`.
  void grow(std::size_t node_count);

  const std::byte* get_code(NodeId node_id) const { return codes_[to_index(node_id)]; }
  /// A code may be written only while no search can reach its node.
  std::byte* edit_code(NodeId node_id) { return codes_[to_index(node_id)]; }

  /// Returns the row for which the node was created, which may since have been deleted, or
  /// `invalid_row_id`.
  RowId get_row_id(NodeId node_id) const { return load_value<RowId>(row_ids_[to_index(node_id)]); }
  /// Returns the last node that `assign_row` gave to `row_id`, or `invalid_node_id`.
  NodeId find_node(RowId row_id) const {
    if (to_index(row_id) >= get_row_id_limit()) return invalid_node_id;
    return to_node_id(get_node_entry(row_id).load(std::memory_order_relaxed) - 1U);
  }
  void prefetch_node_id(RowId row_id) const {
    if (to_index(row_id) < get_row_id_limit()) __builtin_prefetch(nodes_by_row_[to_index(row_id)]);
  }
  /// Returns the node of `row_id` if that is linked, and otherwise `invalid_node_id`.
  NodeId find_linked_node(RowId row_id) const {
    const NodeId node_id = find_node(row_id);
    return node_id != invalid_node_id && is_linked(node_id) ? node_id : invalid_node_id;
  }
  /// Returns the exclusive upper bound of the row ids that `assign_row` accepts.
  std::size_t get_row_id_limit() const { return row_id_limit_.load(std::memory_order_acquire); }
  void reserve_row_ids(std::size_t row_id_limit);
  void assign_row(NodeId node_id, RowId row_id);

  /// Writes the code address of each of `node_ids` to `out`, and prefetches the first
  /// `prefetch_count` codes.
  void locate_codes(std::span<const NodeId> node_ids, std::size_t prefetch_count,
                    const std::byte** out) const;
  void prefetch_links(NodeId node_id) const {
    __builtin_prefetch(lists_[to_index(node_id)]);
    __builtin_prefetch(lists_[to_index(node_id)] + layout_.list_bytes - 1);
  }

  void prefetch_row_id(NodeId node_id) const { __builtin_prefetch(row_ids_[to_index(node_id)]); }

  const std::byte* get_list_address(NodeId node_id) const {
    if (to_index(node_id) < patch_locations_.size() && patch_locations_[to_index(node_id)] != 0)
        [[unlikely]] {
      const std::uint32_t patch = patch_locations_[to_index(node_id)];
      return patches_[patch / nodes_per_chunk - 1] + patch % nodes_per_chunk * get_list_bytes();
    }
    return lists_[to_index(node_id)];
  }
  bool is_linked(NodeId node_id) const { return get_link_list(node_id).is_linked(); }
  /// Writes the node's neighbours to `out`, which has capacity for `max_links`, and returns their
  /// count.
  std::size_t read_links(NodeId node_id, NodeId* out) const {
    return get_link_list(node_id).read(size(), out);
  }
  void read_links(NodeId node_id, Links& out) const {
    out.size = read_links(node_id, out.node_ids.data());
  }
  std::size_t get_in_degree(NodeId node_id) const { return get_link_list(node_id).get_in_degree(); }

  // Link modification. The caller maintains the in-degrees.

  /// Must precede each batch of modifications. Returns the capacity of a link list during that
  /// batch.
  std::size_t begin_link_batch();
  void write_links(NodeId node_id, std::span<const NodeId> links);
  void unlink(NodeId node_id);
  void increment_in_degree(NodeId node_id);
  bool decrement_in_degree(NodeId node_id, std::size_t min_in_degree = 0);

  /// The nodes whose link list changed since this set was last cleared.
  NodeSet changed_lists;
  /// It may be set only before the graph is searched.
  PartitionTree partitions;
  /// The `CommitCounters::change_count` at the start of the latest reclamation. The nodes of rows
  /// deleted before then may have been unlinked.
  std::atomic<std::uint64_t> reclaimed_change_count{0};
  /// A search that traverses many deleted nodes sets this to request a reclamation.
  mutable std::atomic<bool> is_reclamation_requested{false};

  // Loading. No search may run concurrently.

  /// The arrays of at most `nodes_per_chunk` consecutive nodes.
  struct Chunk {
    std::span<std::byte> codes;
    std::span<std::byte> lists;
    std::span<std::byte> row_ids;
  };
  /// Allocates memory for `node_count` nodes, in huge pages.
  void reserve(std::size_t node_count);
  /// Appends the nodes of `chunk`, and maps their rows, which must be within `get_row_id_limit`. If
  /// `owner` is set, `chunk` must be full; it is then not copied, and `owner` keeps it alive.
  void append_chunk(const Chunk& chunk, const std::shared_ptr<void>& owner);
  void copy_lists(std::span<const NodeId> node_ids, Bytes lists);
  /// Redirects at most `nodes_per_chunk` nodes to newer `lists`, without writing to shared pages.
  void borrow_lists(std::span<const NodeId> node_ids, Bytes lists, std::shared_ptr<void> owner);

 private:
  LinkList get_link_list(NodeId node_id) const {
    return {get_list_address(node_id), get_list_bytes()};
  }
  /// The entry holds the node id plus 1, so that a zero page maps no row.
  std::atomic_ref<std::uint32_t> get_node_entry(RowId row_id) const {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(nodes_by_row_[to_index(row_id)]));
  }

  GraphLayout layout_;
  std::atomic<std::size_t> size_{0};
  std::atomic<std::size_t> row_id_limit_{0};
  ChunkedArray codes_;
  ChunkedArray lists_;
  ChunkedArray row_ids_{sizeof(RowId)};
  ChunkedArray nodes_by_row_{sizeof(NodeId)};

  /// The redirections of `borrow_lists`, by node: 0 for none, and otherwise `(index in patches_ +
  /// 1) * nodes_per_chunk + list index`.
  std::vector<std::uint32_t> patch_locations_;
  /// The start of the `lists` of each `borrow_lists` call, and their owners.
  std::vector<const std::byte*> patches_;
  std::vector<std::shared_ptr<void>> patch_owners_;
  std::size_t patched_list_count_ = 0;
};

}  // namespace bitsieve
