#include "engine/maintenance/reordering.hpp"

#include <thread>

#include "engine/base/progress_phase.hpp"
#include "engine/vector/graph_file.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t min_unordered_nodes = 1024;
constexpr std::size_t min_freed_nodes = 256;
/// A reordering is due if one node in this many is reclaimed, or unordered, respectively.
constexpr std::size_t nodes_per_freed_node = 64;
constexpr std::size_t busy_nodes_per_unordered_node = 3;
constexpr std::size_t idle_nodes_per_unordered_node = 10;
constexpr std::size_t thorough_nodes_per_unordered_node = 32;
constexpr std::size_t codes_per_shaping_step = 4096;
/// Searches of the old graph get about as long to finish as copying the graph takes.
constexpr std::size_t graph_bytes_per_wait_us = 1000;

/// Shapes those of `codes` that are unshaped and belong to live rows.
void shape_node_codes(const NoiseShaper& shaper, const Snapshot& snapshot,
                      std::span<const NodeId> node_ids, std::byte* codes, ThreadPool& pool) {
  const VectorIndex& index = snapshot.vector_index;
  const CodeLayout& layout = index.graph->get_code_layout();
  const ProgressPhase phase("shaping codes", node_ids.size());
  for (std::size_t next = 0; next < node_ids.size();) {
    phase.report(next);
    std::vector<Location> locations;
    std::vector<std::byte*> unshaped_codes;
    for (; next < node_ids.size() && locations.size() < codes_per_shaping_step; ++next) {
      std::byte* const code = codes + next * layout.bytes;
      if (is_noise_shaped(layout.read_factors(code)) || !index.live_nodes.accepts(node_ids[next]))
        continue;
      locations.push_back(snapshot.rows->locate(index.graph->get_row_id(node_ids[next])));
      unshaped_codes.push_back(code);
    }
    snapshot.rows->prefetch_rows(locations, RowPart::rescore_vector);
    shape_row_codes(shaper, *snapshot.rows, locations, unshaped_codes, pool);
  }
}

/// Writes the file, and replaces the graph with a mapping of it.
void publish_mapped_graph(const Indexer::GraphLock& lock, const DatabaseDirectory& directory,
                          FileName name, const GraphLayout& layout, SectionFileWriter& file) {
  const auto snapshot = lock.get_publisher().get();
  const VectorIndex& index = snapshot->vector_index;
  const Graph& graph = *index.graph;
  const NoiseShaper* const shaper =
      lock.get_shaper_cache().refresh(*snapshot->rows, index, graph.size(), graph.size());
  NodeOrder order = compute_node_order(graph, *index.codebook, shaper, lock.get_pool());
  auto entry_points =
      std::make_shared<EntryPoints>(index.entry_points->renumber_nodes(order.new_node_ids));
  const auto shape_codes = [&](std::span<const NodeId> node_ids, std::byte* codes) {
    if (shaper != nullptr) shape_node_codes(*shaper, *snapshot, node_ids, codes, lock.get_pool());
  };
  write_reordered_graph(graph, order, layout, entry_points->centroid_entries, shape_codes, file);
  file.write_table();
  PageVector<NodeId>().swap(order.new_node_ids);
  lock.replace_graph(read_full_graph(directory.open_section_file(name, MapMode::copy_on_write),
                                     GraphMemory::mapped, layout),
                     std::move(entry_points), order.old_node_ids);
}

}  // namespace

bool is_reordering_due(const Snapshot& snapshot, const Indexer& indexer, ReorderingPolicy policy) {
  const Graph& graph = *snapshot.vector_index.graph;
  const std::size_t node_count = graph.size();
  const std::size_t unordered_count = node_count - graph.partitions.get_node_count();
  const std::size_t freed_count =
      node_count - std::min(node_count, indexer.get_linked_node_count());
  if (policy == ReorderingPolicy::always) return unordered_count + freed_count > 0;
  if (snapshot.rows->counters.change_count < indexer.min_reordering_change_count) return false;
  // A calibration would keep the old graph in memory.
  if (policy == ReorderingPolicy::background && indexer.is_reclamation_deferred()) return false;
  const std::size_t nodes_per_unordered_node =
      policy == ReorderingPolicy::thorough              ? thorough_nodes_per_unordered_node
      : snapshot.vector_index.unlinked_rows.size() == 0 ? idle_nodes_per_unordered_node
                                                        : busy_nodes_per_unordered_node;
  return freed_count >= std::max(min_freed_nodes, node_count / nodes_per_freed_node) ||
         unordered_count >= std::max(min_unordered_nodes, node_count / nodes_per_unordered_node);
}

void postpone_reordering(const Snapshot& snapshot, Indexer& indexer) {
  indexer.min_reordering_change_count =
      snapshot.rows->counters.change_count +
      std::max(min_unordered_nodes, snapshot.rows->size() / thorough_nodes_per_unordered_node);
}

SectionFileWriter reorder_graph(const Indexer::GraphLock& lock, const DatabaseDirectory& directory,
                                FileName name) {
  const SnapshotPublisher& publisher = lock.get_publisher();
  const Settings settings = publisher.get()->rows->get_settings();
  const auto layout = GraphLayout::make(settings, settings.degree);
  lock.prepare_reordering(layout.list_bytes);
  const std::weak_ptr old_graph = publisher.get()->vector_index.graph;
  const std::chrono::microseconds timeout(publisher.get()->vector_index.graph->get_memory_bytes() /
                                          graph_bytes_per_wait_us);
  SectionFileWriter file = directory.create_section_file(name);
  publish_mapped_graph(lock, directory, name, layout, file);

  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!old_graph.expired() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  auto entry_points = publisher.get()->vector_index.entry_points;
  lock.replace_graph(
      read_full_graph(directory.open_section_file(name), GraphMemory::copied, layout),
      std::move(entry_points), {});
  return file;
}

}  // namespace bitsieve
