#include "engine/query/selected_codes.hpp"

namespace bitsieve {

std::size_t SelectedCodes::append_linked_rows(std::size_t first_block, std::size_t min_count,
                                              CodeList& out) const {
  const RowTable& rows = selection_.get_rows();
  const auto list_bits = get_kernels().list_bits;
  const std::size_t first = out.size();
  std::size_t count = first;
  std::size_t block_number = first_block;
  for (; block_number < rows.get_block_limit() && count < min_count; ++block_number) {
    const RowMask& mask = selection_.get_mask(block_number);
    if (out.row_ids.size() < count + max_block_rows + simd_padding_items)
      out.row_ids.resize(count + count / 2 + 2 * max_block_rows);
    const Block& block = rows.get_block_by_number(block_number);
    const bool is_consecutive = block.first_row_id != invalid_row_id;
    auto* const row_ids = &out.row_ids[count];
    const std::size_t block_count =
        list_bits(mask.words.data(), mask.words.size(),
                  is_consecutive ? std::to_underlying(block.first_row_id) : 0, row_ids);
    for (std::size_t i = 0; !is_consecutive && i < block_count; ++i)
      row_ids[i] = block.row_ids[to_index(row_ids[i])];
    count += block_count;
  }
  // A separate loop without unpredictable branches overlaps the cache misses of the lookups.
  out.codes.resize(count);
  std::size_t linked_count = first;
  const Graph& graph = *index_.graph;
  RowId* const row_ids = out.row_ids.data();
  const std::byte** const codes = out.codes.data();
  for (std::size_t i = first; i < count; ++i) {
    graph.prefetch_node_id(row_ids[std::min(i + prefetch_distance, count - 1)]);
    const NodeId node_id = index_.find_live_node(row_ids[i]);
    if (node_id == invalid_node_id) continue;
    codes[linked_count] = graph.get_code(node_id);
    row_ids[linked_count++] = row_ids[i];
  }
  out.codes.resize(linked_count);
  out.row_ids.resize(linked_count);
  return block_number;
}

void SelectedCodes::append_unlinked_rows(CodeList& out) const {
  for (const UnlinkedRow& row : index_.unlinked_rows.get_rows()) {
    if (!selection_.contains(row.location)) continue;
    out.codes.push_back(row.code);
    out.row_ids.push_back(row.row_id);
  }
}

void SelectedCodes::append_nodes(std::span<const Candidate> candidates, CodeList& out) const {
  for (const Candidate& candidate : candidates) {
    out.codes.push_back(index_.graph->get_code(candidate.node_id));
    out.row_ids.push_back(index_.graph->get_row_id(candidate.node_id));
  }
}

}  // namespace bitsieve
