#include "engine/maintenance/graph_saver.hpp"

#include "engine/maintenance/centroid_reclaimer.hpp"

namespace bitsieve {
namespace {

/// The lower bound of the size limit up to which delta files are merged.
constexpr std::uint64_t min_merge_limit_bytes = 16 << 20;

ReorderingPolicy to_reordering_policy(GraphSaver::Mode mode) {
  if (mode == GraphSaver::Mode::incremental) return ReorderingPolicy::background;
  return mode == GraphSaver::Mode::full ? ReorderingPolicy::always : ReorderingPolicy::thorough;
}

}  // namespace

GraphSaver::GraphSaver(const Recovery& recovery) : directory_(recovery.get_directory()) {
  const VectorIndex& index = recovery.get_snapshot().vector_index;
  saved_ = {index.graph->size(), index.graph->get_row_id_limit(),
            recovery.get_saved_codebook_write_count(), index.entry_points->upper_layers,
            index.entry_points->centroid_entries};
}

std::optional<SectionFileWriter> GraphSaver::write_graph(const Snapshot& snapshot, Mode mode,
                                                         Manifest& next_manifest) {
  Graph& graph = *snapshot.vector_index.graph;
  const auto& entry_nodes = snapshot.vector_index.entry_points->centroid_entries;
  unsaved_changes_.lists.insert_all(graph.changed_lists);
  graph.changed_lists.clear();
  unsaved_changes_.nodes.grow(graph.size());
  unsaved_changes_.lists.grow(graph.size());
  for (std::size_t node = saved_.node_count; node < graph.size(); ++node) {
    unsaved_changes_.nodes.insert(to_node_id(node));
    unsaved_changes_.lists.insert(to_node_id(node));
  }

  std::uint64_t change_bytes = unsaved_changes_.estimate_bytes(graph.get_layout());
  const bool has_changed = change_bytes > 0 || entry_nodes != saved_.centroid_entries ||
                           graph.get_row_id_limit() != saved_.row_id_limit;
  const std::uint64_t full_graph_bytes = graph.size() * graph.get_layout().get_node_bytes();
  std::uint64_t total_change_bytes = change_bytes;
  for (std::size_t i = 1; i < next_manifest.graph.size(); ++i)
    total_change_bytes += next_manifest.graph[i].size;
  const bool needs_consolidation =
      needs_full_graph_ || (mode == Mode::full && total_change_bytes > 0) ||
      (mode == Mode::consolidated && total_change_bytes > full_graph_bytes / 64 &&
       saved_.bytes_written + change_bytes > full_graph_bytes / 8);
  if (!has_changed && !needs_consolidation) return std::nullopt;

  SectionFileWriter file =
      directory_.create_section_file({FileKind::graph, next_manifest.generation});
  if (needs_consolidation || next_manifest.graph.empty() ||
      total_change_bytes > full_graph_bytes / 2) {
    next_manifest.graph.clear();
    write_full_graph(graph, entry_nodes, file);
    return file;
  }
  std::optional<GraphChanges> merged_changes;
  // Merges the newest delta files, so that each is at least 1.5 times as large as the next. There
  // are then few files, and each change is rewritten only a few times. Files above
  // `max_merged_file_bytes` are not merged: the full graph is rewritten before there are 128 of
  // them.
  const std::uint64_t max_merged_file_bytes =
      std::max(min_merge_limit_bytes, full_graph_bytes / 256);
  while (next_manifest.graph.size() > 1 &&
         next_manifest.graph.back().size <=
             std::min(max_merged_file_bytes, change_bytes + change_bytes / 2 + 1024)) {
    if (!merged_changes) merged_changes = unsaved_changes_;
    load_graph_changes(
        directory_.open_section_file({FileKind::graph, next_manifest.graph.back().number}), graph,
        *merged_changes);
    change_bytes += next_manifest.graph.back().size;
    next_manifest.graph.pop_back();
  }
  write_graph_changes(graph, merged_changes ? *merged_changes : unsaved_changes_, entry_nodes,
                      file);
  return file;
}

SectionFileWriter GraphSaver::write_reordering(const Indexer::GraphLock& lock, Committer& committer,
                                               Manifest& next_manifest) {
  const std::weak_ptr old_graph = lock.get_publisher().get()->vector_index.graph;
  const std::experimental::scope_exit detect_replacement([&] {
    needs_full_graph_ |= old_graph.lock() != lock.get_publisher().get()->vector_index.graph;
  });
  is_reordering_ = true;
  SectionFileWriter file =
      reorder_graph(lock, directory_, {FileKind::graph, next_manifest.generation});
  is_reordering_ = false;
  next_manifest.graph.clear();
  freed_.centroids.append_range(retire_unused_centroids(lock, committer));
  return file;
}

bool GraphSaver::save(Indexer& indexer, Committer& committer, Mode mode, Manifest& next_manifest) {
  std::optional<SectionFileWriter> graph_file;
  std::shared_ptr<const Codebook> codebook;
  staged_ = saved_;
  {
    const Indexer::GraphLock lock(indexer);
    const SnapshotPublisher& publisher = lock.get_publisher();
    publisher.get()->vector_index.graph->reserve_row_ids(next_manifest.counters.row_id_limit);
    // After a failed checkpoint, the graph may be a mapping of this file, which must then be
    // unlinked rather than truncated.
    if (needs_full_graph_) directory_.remove({FileKind::graph, next_manifest.generation});
    if (is_reordering_due(*publisher.get(), indexer, to_reordering_policy(mode))) {
      graph_file = write_reordering(lock, committer, next_manifest);
    } else {
      graph_file = write_graph(*publisher.get(), mode, next_manifest);
    }
    freed_.row_ids.append_range(lock.take_reclaimed_row_ids());
    const auto snapshot = publisher.get();
    const VectorIndex& index = snapshot->vector_index;
    codebook = index.codebook;
    staged_.node_count = index.graph->size();
    staged_.row_id_limit = index.graph->get_row_id_limit();
    staged_.layers = index.entry_points->upper_layers;
    staged_.centroid_entries = index.entry_points->centroid_entries;
  }
  // The files are synced after the graph is unlocked, so that linking continues meanwhile.
  if (graph_file) {
    next_manifest.graph.push_back({next_manifest.generation, graph_file->finish()});
    staged_.bytes_written += next_manifest.graph.back().size;
  }
  if (staged_.layers != saved_.layers) {
    ByteWriter layers;
    staged_.layers->save(layers);
    directory_.write_single_section(
        {FileKind::layers, next_manifest.upper_layers = next_manifest.generation},
        layers.get_bytes());
  }
  staged_.codebook_write_count = codebook->get_write_count();
  staged_.codebook_erasure_count = codebook->get_erasure_count();
  if (staged_.codebook_write_count != saved_.codebook_write_count ||
      staged_.codebook_erasure_count != saved_.codebook_erasure_count) {
    ByteWriter centroids;
    codebook->save(0, codebook->size(), centroids);
    directory_.write_single_section(
        {FileKind::codebook, next_manifest.codebook = next_manifest.generation},
        centroids.get_bytes());
  }
  return graph_file || !freed_.row_ids.empty() ||
         next_manifest.upper_layers == next_manifest.generation ||
         next_manifest.codebook == next_manifest.generation;
}

GraphSaver::FreedResources GraphSaver::finish_commit() {
  saved_ = staged_;
  unsaved_changes_.nodes.clear();
  unsaved_changes_.lists.clear();
  needs_full_graph_ = false;
  return std::exchange(freed_, {});
}

}  // namespace bitsieve
