#include <algorithm>
#include <numeric>

#include "engine/base/progress_phase.hpp"
#include "engine/vector/graph_file.hpp"
#include "engine/vector/graph_sections.hpp"

namespace bitsieve {
namespace {

/// `partitions` is null for a delta file.
void write_header(const GraphLayout& layout, std::size_t node_count, std::size_t row_id_limit,
                  std::span<const NodeId> entry_nodes, const PartitionTree* partitions,
                  SectionFileWriter& out) {
  ByteWriter section;
  section.write_value(GraphHeader{partitions != nullptr ? 1U : 0U,
                                  layout.code.bytes + layout.list_bytes, node_count, row_id_limit});
  section.write_array(entry_nodes);
  if (partitions != nullptr) partitions->save(section);
  out.append(section.get_bytes());
}

/// The row id of an unlinked node may since belong to another node.
RowId get_saved_row_id(const Graph& graph, NodeId node_id) {
  return graph.is_linked(node_id) ? graph.get_row_id(node_id) : invalid_row_id;
}

/// Writes the three sections of a chunk. `copy_list(node_id, out)` writes a list to zeroed memory.
/// The code of an unlinked node is written as zeros.
template <typename CopyList>
void write_chunk(const Graph& graph, std::span<const NodeId> node_ids, const GraphLayout& layout,
                 const CodeEditor& edit_codes, CopyList copy_list, SectionFileWriter& out) {
  PageVector<std::byte> section(node_ids.size() * layout.code.bytes);
  for (std::size_t i = 0; i < node_ids.size(); ++i) {
    if (graph.is_linked(node_ids[i]))
      std::copy_n(graph.get_code(node_ids[i]), layout.code.bytes, &section[i * layout.code.bytes]);
  }
  if (edit_codes) edit_codes(node_ids, section.data());
  out.append(section);
  section.assign(node_ids.size() * layout.list_bytes, {});
  for (std::size_t i = 0; i < node_ids.size(); ++i)
    copy_list(node_ids[i], &section[i * layout.list_bytes]);
  out.append(section);
  section.resize(node_ids.size() * sizeof(RowId));
  for (std::size_t i = 0; i < node_ids.size(); ++i)
    store_value(&section[i * sizeof(RowId)], get_saved_row_id(graph, node_ids[i]));
  out.append(section);
}

void write_change_sections(const Graph& graph, ChangeKind kind, const NodeSet& changed_nodes,
                           SectionFileWriter& out) {
  const GraphLayout& layout = graph.get_layout();
  std::vector<NodeId> node_ids;
  ByteWriter section;
  const auto flush_section = [&] {
    section.clear();
    section.write_value(kind);
    section.write_array(node_ids);
    std::byte* next = section.append_zeros(node_ids.size() * get_item_bytes(layout, kind));
    for (const NodeId node_id : node_ids) {
      if (kind == ChangeKind::lists) {
        next = std::copy_n(graph.get_list_address(node_id), layout.list_bytes, next);
        continue;
      }
      next = std::copy_n(graph.get_code(node_id), layout.code.bytes, next);
      store_value(next, get_saved_row_id(graph, node_id));
      next += sizeof(RowId);
    }
    out.append(section.get_bytes());
    node_ids.clear();
  };
  changed_nodes.for_each([&](NodeId node_id) {
    if (kind == ChangeKind::lists || graph.is_linked(node_id)) node_ids.push_back(node_id);
    if (node_ids.size() == Graph::nodes_per_chunk) flush_section();
  });
  if (!node_ids.empty()) flush_section();
}

}  // namespace

std::size_t GraphChanges::estimate_bytes(const GraphLayout& layout) const {
  return nodes.size() * (sizeof(NodeId) + get_item_bytes(layout, ChangeKind::nodes)) +
         lists.size() * (sizeof(NodeId) + get_item_bytes(layout, ChangeKind::lists));
}

void write_full_graph(const Graph& graph, std::span<const NodeId> entry_nodes,
                      SectionFileWriter& out) {
  const std::size_t node_count = graph.size();
  write_header(graph.get_layout(), node_count, graph.get_row_id_limit(), entry_nodes,
               &graph.partitions, out);
  const auto copy_list = [&](NodeId node_id, std::byte* list) {
    std::copy_n(graph.get_list_address(node_id), graph.get_list_bytes(), list);
  };
  const ProgressPhase phase("saving the graph", node_count);
  std::vector<NodeId> node_ids;
  for (std::size_t first = 0; first < node_count; first += Graph::nodes_per_chunk) {
    phase.report(first);
    node_ids.resize(std::min(Graph::nodes_per_chunk, node_count - first));
    for (std::size_t i = 0; i < node_ids.size(); ++i) node_ids[i] = to_node_id(first + i);
    write_chunk(graph, node_ids, graph.get_layout(), nullptr, copy_list, out);
  }
}

void write_reordered_graph(const Graph& graph, const NodeOrder& order, const GraphLayout& layout,
                           std::span<const NodeId> entry_nodes, const CodeEditor& edit_codes,
                           SectionFileWriter& out) {
  const std::span old_node_ids(order.old_node_ids);
  write_header(layout, old_node_ids.size(), graph.get_row_id_limit(), entry_nodes,
               &order.partitions, out);
  const std::size_t capacity = LinkList::compute_capacity(layout.list_bytes, old_node_ids.size());
  const auto copy_list = [&](NodeId node_id, std::byte* list) {
    Links links;
    graph.read_links(node_id, links);
    std::size_t count = 0;
    for (const NodeId link : links) {
      links.node_ids[count] = order.new_node_ids[to_index(link)];
      count += links.node_ids[count] != invalid_node_id ? 1 : 0;
    }
    BITSIEVE_CHECK(count <= capacity);
    LinkList new_list(list, layout.list_bytes);
    new_list.write({links.begin(), count});
    new_list.set_in_degree(graph.get_in_degree(node_id));
  };
  const ProgressPhase phase("saving the graph", old_node_ids.size());
  for (std::size_t first = 0; first < old_node_ids.size(); first += Graph::nodes_per_chunk) {
    phase.report(first);
    const std::size_t count = std::min(Graph::nodes_per_chunk, old_node_ids.size() - first);
    write_chunk(graph, old_node_ids.subspan(first, count), layout, edit_codes, copy_list, out);
  }
}

void write_graph_changes(const Graph& graph, const GraphChanges& changes,
                         std::span<const NodeId> entry_nodes, SectionFileWriter& out) {
  write_header(graph.get_layout(), graph.size(), graph.get_row_id_limit(), entry_nodes, nullptr,
               out);
  write_change_sections(graph, ChangeKind::nodes, changes.nodes, out);
  write_change_sections(graph, ChangeKind::lists, changes.lists, out);
}

}  // namespace bitsieve
