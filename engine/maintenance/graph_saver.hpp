#pragma once

#include <memory>
#include <vector>

#include "engine/maintenance/reordering.hpp"
#include "engine/write/committer.hpp"

namespace bitsieve {

/// Saves the changes of the graph, its upper layers and the codebook for a checkpoint, and reorders
/// the graph if that is due. If the checkpoint then fails, the next `save` writes those changes
/// again.
class GraphSaver {
 public:
  /// When to rewrite the full graph instead of adding a delta file.
  enum class Mode {
    incremental,   ///< If the changes exceed half of the graph's size.
    consolidated,  ///< Also after large changes, so that readers can map one shared file.
    full,          ///< If there is any change, so that no data of a reclaimed node remains.
  };

  /// What the saved files no longer refer to, and can therefore be reused.
  struct FreedResources {
    std::vector<RowId> row_ids;
    std::vector<std::uint32_t> centroids;
  };

  explicit GraphSaver(const Recovery& recovery);

  /// Writes and syncs files numbered `next_manifest.generation`, and adds them to `next_manifest`.
  /// Returns whether there is anything to commit.
  bool save(Indexer& indexer, Committer& committer, Mode mode, Manifest& next_manifest);

  /// Returns whether a `save` since the previous call threw during a reordering.
  bool take_reordering_failure() { return std::exchange(is_reordering_, false); }

  /// Call after `next_manifest` is committed.
  FreedResources finish_commit();

 private:
  struct SavedState {
    std::size_t node_count = 0;
    std::size_t row_id_limit = 0;
    std::size_t codebook_write_count = 0;
    std::shared_ptr<const UpperLayers> layers;
    std::vector<NodeId> centroid_entries;
    std::uint64_t bytes_written = 0;
    std::size_t codebook_erasure_count = 0;
  };

  /// Returns the new graph file, which the caller must finish, or nothing if no file is needed.
  std::optional<SectionFileWriter> write_graph(const Snapshot& snapshot, Mode mode,
                                               Manifest& next_manifest);

  SectionFileWriter write_reordering(const Indexer::GraphLock& lock, Committer& committer,
                                     Manifest& next_manifest);

  DatabaseDirectory directory_;
  /// The state as of the committed manifest, and as of the last `save`, respectively.
  SavedState saved_;
  SavedState staged_;
  GraphChanges unsaved_changes_;
  bool is_reordering_ = false;
  /// Set from a reordering until a full graph is committed, because the saved files
  /// have other node ids than the graph.
  bool needs_full_graph_ = false;
  FreedResources freed_;
};

}  // namespace bitsieve
