#pragma once

#include "engine/maintenance/epoch_writer.hpp"

namespace bitsieve {

/// The next epoch of a database while a rebuild or migration fills it. It is a complete database in
/// the same directory, and tracks the changes of the current epoch, its *source*.
///
/// It stores no record of its progress. Each of its rows has the version of the source row, so a
/// comparison of the two epochs finds the *pending rows*, which remain to be copied. This also
/// works after a crash.
///
/// Not thread-safe.
class PendingEpoch {
 public:
  /// Stores the pending row count in `published_count` after each comparison and write.
  PendingEpoch(std::shared_ptr<EpochWriter> source, const DatabaseDirectory& directory,
               const OpenOptions& options, WriterMode mode,
               std::atomic<std::size_t>& published_count);
  PendingEpoch(const PendingEpoch&) = delete;
  PendingEpoch& operator=(const PendingEpoch&) = delete;
  ~PendingEpoch();

  EpochWriter& get_writer() { return writer_; }
  const Settings& get_settings() const { return writer_.get_settings(); }

  /// Removes the rows that the source has changed or deleted, and updates the set of pending rows.
  /// Returns the source snapshot that it compared.
  std::shared_ptr<const Snapshot> reconcile();

  /// Returns the number of source rows that remain to be copied.
  std::size_t get_pending_row_count() const { return pending_row_count_; }

  /// Returns the locations in `source` of pending rows with row ids in `[cursor, end)`, and
  /// advances `cursor` past them. `source` must be the latest result of `reconcile`.
  std::vector<Location> get_next_pending_rows(const RowTable& source, std::size_t& cursor,
                                              std::size_t end, std::size_t max_row_count,
                                              std::size_t max_text_bytes) const;

  /// Writes `rows` of `source` with `vectors`, and copies the source's id counters and resume
  /// tokens. If `node_assignments` is not empty, the rows use those existing graph nodes.
  void write_rows(const RowTable& source, std::span<const Location> rows,
                  std::span<const float> vectors,
                  std::span<const WriteRequest::NodeAssignment> node_assignments = {});

  /// Calls `write_rows` for the `ids` that still have `versions` in the source, and returns their
  /// count.
  std::size_t write_current_rows(std::span<const Id> ids, std::span<const RowVersion> versions,
                                 std::span<const float> vectors);

  /// The row id at which `Migration::pending` continues.
  std::size_t pending_cursor = 0;

 private:
  void compare_all_rows(const RowTable& source);
  void compare_changed_rows(const RowTable& source, const ChangeFeed::Changes& changes);
  void remove_rows(std::span<const Id> ids);
  void set_pending(RowId row_id, bool is_pending);

  std::shared_ptr<EpochWriter> source_;
  EpochWriter writer_;
  std::shared_ptr<ChangeFeed> feed_ = std::make_shared<ChangeFeed>();
  /// The source's row ids for the pending rows.
  RowIdSet pending_row_ids_;
  std::size_t pending_row_count_ = 0;
  std::atomic<std::size_t>& published_count_;
};

}  // namespace bitsieve
