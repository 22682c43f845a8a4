#include <algorithm>

#include "engine/base/errors.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/vector/graph_file.hpp"
#include "engine/vector/graph_sections.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t sections_per_chunk = 3;

struct ChangeSection {
  ChangeKind kind;
  std::span<const NodeId> node_ids;
  Bytes items;
};

GraphHeader read_header(const SectionFile& file, ByteReader& in) {
  GraphHeader header{in.read_value<std::uint64_t>(), in.read_value<std::uint64_t>(),
                     in.read_value<std::uint64_t>(), 0};
  header.row_id_limit =
      file.get_format_version() == 1 ? header.node_count : in.read_value<std::uint64_t>();
  in.require(header.node_count <= max_node_ids && header.row_id_limit <= max_row_ids,
             "the graph header is out of range");
  return header;
}

ChangeSection read_change_section(const SectionFile& file, std::size_t index, const Graph& graph) {
  ByteReader in = file.open_section_reader(index);
  const auto kind = in.read_value<ChangeKind>();
  const auto node_ids =
      view_as<NodeId>(in.read_bytes(in.read_value<std::uint64_t>(), sizeof(NodeId)));
  const auto is_in_range = [&](NodeId node_id) { return to_index(node_id) < graph.size(); };
  in.require(kind <= ChangeKind::nodes && node_ids.size() <= Graph::nodes_per_chunk &&
                 std::ranges::all_of(node_ids, is_in_range),
             "a change is out of range");
  return {kind, node_ids, in.read_bytes(node_ids.size(), get_item_bytes(graph.get_layout(), kind))};
}

void check_lists(const SectionFile& file, Bytes lists, const Graph& graph) {
  for (std::size_t offset = 0; offset < lists.size(); offset += graph.get_list_bytes()) {
    if (!LinkList(&lists[offset], graph.get_list_bytes()).is_well_formed())
      throw_corruption(file.get_path(), "a link list is malformed");
  }
}

void check_row_id(const SectionFile& file, RowId row_id, const Graph& graph) {
  if (row_id != invalid_row_id && to_index(row_id) >= graph.get_row_id_limit())
    throw_corruption(file.get_path(), "row id {} is out of range", to_index(row_id));
}

std::span<std::byte> read_sized_section(const SectionFile& file, std::size_t index,
                                        std::size_t expected_bytes) {
  const auto section = file.read_section(index);
  if (section.size() != expected_bytes) {
    throw_corruption(file.get_path(), "section {} has {} bytes of graph nodes, expected {}", index,
                     section.size(), expected_bytes);
  }
  return section;
}

/// Format 1 has no shaped codes, and the bit that marks them is arbitrary.
void set_format_1_node(NodeId node_id, const std::byte* code, Graph& graph) {
  std::copy_n(code, graph.get_code_layout().bytes, graph.edit_code(node_id));
  graph.get_code_layout().mark_noise_shaped(graph.edit_code(node_id), false);
  graph.assign_row(node_id, to_row_id(to_index(node_id)));
}

/// Appends `count` nodes from a section of format 1, in which each code is followed by its list.
void read_format_1_chunk(const SectionFile& file, std::size_t count, Graph& graph) {
  const std::size_t first = graph.size();
  const std::size_t code_bytes = graph.get_code_layout().bytes;
  const std::size_t record_bytes = code_bytes + graph.get_list_bytes();
  const Bytes records =
      read_sized_section(file, 1 + first / Graph::nodes_per_chunk, count * record_bytes);
  graph.grow(first + count);
  for (std::size_t i = 0; i < count; ++i) {
    const NodeId node_id = to_node_id(first + i);
    const Bytes list = records.subspan(i * record_bytes + code_bytes, graph.get_list_bytes());
    check_lists(file, list, graph);
    set_format_1_node(node_id, &records[i * record_bytes], graph);
    graph.copy_lists({&node_id, 1}, list);
  }
  advise_memory(records, Advice::dont_need);
}

void read_chunk(const SectionFile& file, std::size_t count, GraphMemory memory, Graph& graph) {
  const std::size_t index = 1 + sections_per_chunk * (graph.size() / Graph::nodes_per_chunk);
  const Graph::Chunk chunk{read_sized_section(file, index, count * graph.get_code_layout().bytes),
                           read_sized_section(file, index + 1, count * graph.get_list_bytes()),
                           read_sized_section(file, index + 2, count * sizeof(RowId))};
  check_lists(file, chunk.lists, graph);
  for (const RowId row_id : view_as<RowId>(chunk.row_ids)) check_row_id(file, row_id, graph);
  if (memory == GraphMemory::mapped && count == Graph::nodes_per_chunk)
    return graph.append_chunk(chunk, file.get_mapping().owner);
  graph.append_chunk(chunk, nullptr);
  for (const Bytes section : {chunk.codes, chunk.lists, chunk.row_ids})
    advise_memory(section, Advice::dont_need);
}

void apply_node_changes(const SectionFile& file, const ChangeSection& section, Graph& graph) {
  const std::size_t item_bytes = get_item_bytes(graph.get_layout(), section.kind);
  const std::size_t code_bytes = graph.get_code_layout().bytes;
  for (std::size_t i = 0; i < section.node_ids.size(); ++i) {
    const NodeId node_id = section.node_ids[i];
    const std::byte* const code = &section.items[i * item_bytes];
    if (section.kind == ChangeKind::codes) {
      check_row_id(file, to_row_id(to_index(node_id)), graph);
      set_format_1_node(node_id, code, graph);
      continue;
    }
    std::copy_n(code, code_bytes, graph.edit_code(node_id));
    const auto row_id = load_value<RowId>(code + code_bytes);
    check_row_id(file, row_id, graph);
    if (row_id != invalid_row_id) graph.assign_row(node_id, row_id);
  }
}

}  // namespace

std::shared_ptr<Graph> read_full_graph(const SectionFile& file, GraphMemory memory,
                                       GraphLayout layout) {
  ByteReader in = file.open_section_reader(0);
  const GraphHeader header = read_header(file, in);
  layout.list_bytes = header.record_bytes - layout.code.bytes;
  in.require(header.is_full != 0 && layout.list_bytes % sizeof(std::uint32_t) == 0 &&
                 layout.list_bytes >= compute_list_bytes(min_degree) &&
                 layout.list_bytes <= max_list_bytes &&
                 header.node_count <= file.get_mapping().bytes.size() / header.record_bytes,
             "the graph header does not match this database");
  auto graph = std::make_shared<Graph>(layout);
  const bool is_format_1 = file.get_format_version() == 1;
  in.read_array<NodeId>();
  if (!is_format_1) graph->partitions = PartitionTree::load(in, layout.code, header.node_count);
  graph->reserve_row_ids(header.row_id_limit);
  if (memory == GraphMemory::copied || is_format_1) graph->reserve(header.node_count);
  const ProgressPhase phase("loading the graph", header.node_count);
  while (graph->size() < header.node_count) {
    phase.report(graph->size());
    const std::size_t count = std::min(Graph::nodes_per_chunk, header.node_count - graph->size());
    is_format_1 ? read_format_1_chunk(file, count, *graph)
                : read_chunk(file, count, memory, *graph);
  }
  return graph;
}

void read_graph_changes(const SectionFile& file, GraphMemory memory, Graph& graph) {
  ByteReader in = file.open_section_reader(0);
  const GraphHeader header = read_header(file, in);
  in.require(header.is_full == 0 &&
                 header.record_bytes == graph.get_code_layout().bytes + graph.get_list_bytes(),
             "the graph header does not match this database");
  // Each new node has a list in the file, which bounds the allocation that a corrupt count can
  // cause.
  in.require(
      header.node_count <= graph.size() + file.get_mapping().bytes.size() / graph.get_list_bytes(),
      "the node count exceeds the number of link lists");
  graph.grow(header.node_count);
  graph.reserve_row_ids(header.row_id_limit);
  const ProgressPhase phase("loading the graph", file.get_section_count());
  for (std::size_t index = 1; index < file.get_section_count(); ++index) {
    phase.report(index);
    const ChangeSection section = read_change_section(file, index, graph);
    if (section.kind != ChangeKind::lists) {
      apply_node_changes(file, section, graph);
      continue;
    }
    check_lists(file, section.items, graph);
    if (memory == GraphMemory::mapped) {
      graph.borrow_lists(section.node_ids, section.items, file.get_mapping().owner);
    } else {
      graph.copy_lists(section.node_ids, section.items);
    }
  }
}

std::vector<NodeId> read_entry_nodes(const SectionFile& file, const Graph& graph) {
  ByteReader in = file.open_section_reader(0);
  read_header(file, in);
  auto entry_nodes = in.read_array<NodeId>();
  for (const NodeId entry : entry_nodes) {
    in.require(to_index(entry) < graph.size() && graph.is_linked(entry),
               "an entry point is not linked");
  }
  return entry_nodes;
}

void load_graph_changes(const SectionFile& file, const Graph& graph, GraphChanges& changes) {
  changes.nodes.grow(graph.size());
  changes.lists.grow(graph.size());
  for (std::size_t index = 1; index < file.get_section_count(); ++index) {
    const ChangeSection section = read_change_section(file, index, graph);
    NodeSet& changed_nodes = section.kind == ChangeKind::lists ? changes.lists : changes.nodes;
    for (const NodeId node_id : section.node_ids) changed_nodes.insert(node_id);
  }
}

}  // namespace bitsieve
