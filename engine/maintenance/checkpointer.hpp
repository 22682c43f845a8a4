#pragma once

#include <set>

#include "engine/maintenance/graph_saver.hpp"
#include "engine/write/committer.hpp"

namespace bitsieve {

/// Owns the manifest. Searches and writes continue during a checkpoint, which has these steps:
/// 1. Write the rows of the closed logs, and of segments due for compaction, into a new segment.
/// 2. Save the changes of the graph and the calibration.
/// 3. Sync the open log, and replace the manifest. This is the commit point.
/// 4. Remove the files that the new manifest does not name.
class Checkpointer {
 public:
  struct Components {
    SnapshotPublisher& publisher;
    Committer& committer;
    Indexer& indexer;
    RowIdAllocator& row_id_allocator;
  };

  /// Removes the files of this epoch that the manifest does not name, which a crash may have left.
  Checkpointer(const Recovery& recovery, const Components& components,
               std::size_t write_buffer_bytes);

  /// Runs one step of the background checkpoint task. Returns whether another checkpoint is due.
  bool run_if_due();

  /// Moves every row that was committed before the call from the logs to a segment.
  void run_checkpoint(GraphSaver::Mode save_mode);

  /// Rewrites every file that holds a deleted row.
  void compact();

  /// If the log is full, continues in a new log. To limit the logs to two, it first waits for the
  /// checkpoint of the previous log, and throws if that fails.
  void switch_log_if_full();

  /// Returns the error that made a checkpoint skip its compaction or reordering, until a later
  /// checkpoint succeeds.
  std::exception_ptr get_compaction_error() const;

 private:
  /// A new segment, and the previous location of each of its rows.
  struct NewSegment {
    std::shared_ptr<const Segment> segment;
    std::vector<Location> source_locations;
  };
  /// Identifies files by the address of their path, as `Block::file` does.
  using FileSet = std::set<const Path*>;

  /// Returns whether segments remain to be compacted.
  bool write_checkpoint(GraphSaver::Mode save_mode);
  void replace_files(const RowTable& rows, std::span<const SegmentBlocks* const> segments,
                     GraphSaver::Mode save_mode);
  /// Writes and syncs every file of `next_manifest`, but does not commit it. Returns false if
  /// nothing has changed.
  bool stage_checkpoint(const RowTable& rows, const FileSet& merged_files,
                        GraphSaver::Mode save_mode, Manifest& next_manifest,
                        NewSegment& new_segment);
  /// Returns whether the calibration differs from the saved one.
  bool stage_calibration(Manifest& next_manifest);
  /// Returns a writer for each secondary index that a segment holds.
  SectionWriters create_index_writers(std::uint64_t segment_number) const;
  /// Writes the live rows of `merged_files` to segment `number`, if there are any.
  NewSegment write_segment(const RowTable& rows, const FileSet& merged_files,
                           std::uint64_t number) const;
  void set_compaction_error(std::exception_ptr error);
  /// Publishes a snapshot in which `new_segment` replaces `merged_files`. Rows that were removed
  /// while the segment was being written are marked as deleted in it.
  void publish_checkpoint(const NewSegment& new_segment, const FileSet& merged_files);
  /// Removes this epoch's files that the manifest does not name, except its logs up to `last_log`.
  void remove_obsolete_files(std::uint64_t last_log) const;

  DatabaseDirectory directory_;
  Components components_;
  std::size_t write_buffer_bytes_;

  RankedMutex<LockRank::checkpoint, FairMutex> mutex_;
  Manifest manifest_;
  GraphSaver graph_saver_;
  std::shared_ptr<const Calibration> saved_calibration_;
  std::shared_ptr<const Calibration> staged_calibration_;

  mutable LeafMutex error_mutex_;
  std::exception_ptr compaction_error_;
};

}  // namespace bitsieve
