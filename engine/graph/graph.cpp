#include "engine/graph/graph.hpp"

namespace bitsieve {
namespace {

/// A default list is one cache line, which holds this many links of 12 bits, 24 of 20 bits, or 18
/// of 26 bits.
constexpr std::size_t default_degree = 40;

}  // namespace

GraphLayout GraphLayout::make(const Encoding& encoding, std::size_t degree) {
  if (degree == 0) return {CodeLayout(encoding), default_degree, cache_line_bytes};
  return {CodeLayout(encoding), degree, compute_list_bytes(degree)};
}

Graph::Graph(const GraphLayout& layout)
    : layout_(layout), codes_(layout.code.bytes), lists_(layout.list_bytes) {}

std::size_t Graph::get_memory_bytes() const {
  return size() * layout_.get_node_bytes() + get_row_id_limit() * sizeof(NodeId) +
         partitions.get_memory_bytes() + patch_locations_.size() * sizeof(std::uint32_t) +
         patched_list_count_ * get_list_bytes();
}

void Graph::reserve(std::size_t node_count) {
  for (ChunkedArray* array : {&codes_, &lists_, &row_ids_}) array->reserve(node_count);
}

void Graph::grow(std::size_t node_count) {
  if (node_count <= size()) return;
  if (node_count > max_node_ids)
    throw_invalid_argument("the graph is full: the limit is {} nodes", max_node_ids);
  reserve(node_count);
  for (std::size_t index = size(); index < node_count; ++index)
    store_value(row_ids_[index], invalid_row_id);
  size_.store(node_count, std::memory_order_release);
}

void Graph::reserve_row_ids(std::size_t row_id_limit) {
  if (row_id_limit <= get_row_id_limit()) return;
  nodes_by_row_.reserve(row_id_limit);
  row_id_limit_.store(row_id_limit, std::memory_order_release);
}

void Graph::assign_row(NodeId node_id, RowId row_id) {
  BITSIEVE_CHECK(to_index(node_id) < size() && to_index(row_id) < get_row_id_limit());
  store_value(row_ids_[to_index(node_id)], row_id);
  get_node_entry(row_id).store(std::to_underlying(node_id) + 1, std::memory_order_relaxed);
}

void Graph::locate_codes(std::span<const NodeId> node_ids, std::size_t prefetch_count,
                         const std::byte** __restrict out) const {
  const std::size_t last_byte = layout_.code.bytes - 1;
  prefetch_count = std::min(prefetch_count, node_ids.size());
  const auto locate_and_prefetch = [&](auto prefetch_middle) {
    for (std::size_t i = 0; i < prefetch_count; ++i) {
      const std::byte* start = out[i] = get_code(node_ids[i]);
      __builtin_prefetch(start);
      prefetch_middle(start);
      __builtin_prefetch(start + last_byte);
    }
  };
  if (last_byte <= cache_line_bytes) {
    locate_and_prefetch([](const std::byte*) {});
  } else if (last_byte <= 2 * cache_line_bytes) {
    locate_and_prefetch(
        [](const std::byte* start) { __builtin_prefetch(start + cache_line_bytes); });
  } else {
    locate_and_prefetch([=](const std::byte* start) {
      for (std::size_t offset = cache_line_bytes; offset < last_byte; offset += cache_line_bytes) {
        __builtin_prefetch(start + offset);
      }
    });
  }
  for (std::size_t i = prefetch_count; i < node_ids.size(); ++i) out[i] = get_code(node_ids[i]);
}

std::size_t Graph::begin_link_batch() {
  const std::size_t node_count = size();
  changed_lists.grow(node_count);
  return std::min(get_degree(), LinkList::compute_capacity(get_list_bytes(), node_count));
}

void Graph::write_links(NodeId node_id, std::span<const NodeId> links) {
  BITSIEVE_CHECK(to_index(node_id) < size() && links.size() <= get_degree());
  changed_lists.insert(node_id);
  get_link_list(node_id).write(links);
}

void Graph::unlink(NodeId node_id) {
  changed_lists.insert(node_id);
  get_link_list(node_id).unlink();
}

void Graph::increment_in_degree(NodeId node_id) {
  changed_lists.insert(node_id);
  get_link_list(node_id).increment_in_degree();
}

bool Graph::decrement_in_degree(NodeId node_id, std::size_t min_in_degree) {
  if (!get_link_list(node_id).decrement_in_degree(min_in_degree)) return false;
  changed_lists.insert(node_id);
  return true;
}

void Graph::append_chunk(const Chunk& chunk, const std::shared_ptr<void>& owner) {
  const std::size_t first = size();
  const std::size_t last = first + chunk.row_ids.size() / sizeof(RowId);
  for (const auto& [array, items] :
       {std::pair(&codes_, chunk.codes), {&lists_, chunk.lists}, {&row_ids_, chunk.row_ids}}) {
    if (owner) {
      array->borrow_chunk(items, owner);
    } else {
      array->reserve(last);
      std::ranges::copy(items, (*array)[first]);
    }
  }
  size_.store(last, std::memory_order_release);
  for (std::size_t index = first; index < last; ++index) {
    if (const RowId row_id = get_row_id(to_node_id(index)); row_id != invalid_row_id)
      get_node_entry(row_id).store(static_cast<std::uint32_t>(index + 1),
                                   std::memory_order_relaxed);
  }
}

void Graph::copy_lists(std::span<const NodeId> node_ids, Bytes lists) {
  for (std::size_t i = 0; i < node_ids.size(); ++i) {
    std::memcpy(lists_[to_index(node_ids[i])], &lists[i * get_list_bytes()], get_list_bytes());
  }
}

void Graph::borrow_lists(std::span<const NodeId> node_ids, Bytes lists,
                         std::shared_ptr<void> owner) {
  patch_owners_.push_back(std::move(owner));
  patches_.push_back(lists.data());
  patch_locations_.resize(size());
  for (std::size_t i = 0; i < node_ids.size(); ++i) {
    patch_locations_[to_index(node_ids[i])] =
        static_cast<std::uint32_t>(patches_.size() * nodes_per_chunk + i);
  }
  patched_list_count_ += node_ids.size();
}

}  // namespace bitsieve
