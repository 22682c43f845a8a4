#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/graph/partitioner.hpp"
#include "engine/io/section_file.hpp"

/// A saved graph is a full file with every node, followed by delta files with the new nodes and the
/// link lists that changed. The graph must not be modified while a file is written.
namespace bitsieve {

/// The nodes whose codes and row ids, or whose link lists, a delta file holds.
struct GraphChanges {
  NodeSet nodes;
  NodeSet lists;

  /// Returns the approximate size of their delta file.
  std::size_t estimate_bytes(const GraphLayout& layout) const;
};

void write_full_graph(const Graph& graph, std::span<const NodeId> entry_nodes,
                      SectionFileWriter& out);

/// Receives consecutive nodes of the new order by their current ids, and their codes to edit.
using CodeEditor = std::function<void(std::span<const NodeId> node_ids, std::byte* codes)>;

/// Writes a full file of `graph` in `order` and `layout`, whose lists must have capacity for the
/// links. `entry_nodes` are in the new order. It uses memory for one chunk of nodes.
void write_reordered_graph(const Graph& graph, const NodeOrder& order, const GraphLayout& layout,
                           std::span<const NodeId> entry_nodes, const CodeEditor& edit_codes,
                           SectionFileWriter& out);

/// Writes a delta file. `changes` must include every node that is in no earlier file.
void write_graph_changes(const Graph& graph, const GraphChanges& changes,
                         std::span<const NodeId> entry_nodes, SectionFileWriter& out);

/// Adds the nodes in the delta `file` to `changes`, so that a new delta file can replace it.
void load_graph_changes(const SectionFile& file, const Graph& graph, GraphChanges& changes);

enum class GraphMemory {
  copied,  ///< Copied into huge pages.
  mapped,  ///< Left in the file's mapping, which must be copy-on-write.
};

/// Loads a full file. The file determines the size of the lists, and `layout` the rest.
std::shared_ptr<Graph> read_full_graph(const SectionFile& file, GraphMemory memory,
                                       GraphLayout layout);
/// Applies a delta file.
void read_graph_changes(const SectionFile& file, GraphMemory memory, Graph& graph);
/// Returns the entry points of `file`, which is the last that was applied to `graph`.
std::vector<NodeId> read_entry_nodes(const SectionFile& file, const Graph& graph);

}  // namespace bitsieve
