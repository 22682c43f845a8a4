#pragma once

#include <vector>

#include "engine/base/page_vector.hpp"
#include "engine/store/attached_indexes.hpp"
#include "engine/store/id_index.hpp"
#include "engine/store/text_registry.hpp"

namespace bitsieve {

/// Builds the section of one secondary index while a segment is written.
class SectionWriter {
 public:
  virtual ~SectionWriter() = default;

  /// Called for each row, in increasing `position`.
  virtual void add_row(const Row& row, Position position) = 0;
  /// Called once, after the last row. Every position is below `position_limit`.
  virtual void write_section(Position position_limit, LmdbWriter& out) = 0;
};

/// The writers must be in the order of their `SegmentSection` values.
using SectionWriters = std::vector<std::unique_ptr<SectionWriter>>;

/// Streams rows into a new segment. It holds one block of them at a time, plus their ids.
class SegmentWriter {
 public:
  SegmentWriter(const DatabaseDirectory& directory, std::uint64_t number, const Settings& settings,
                SectionWriters index_writers);

  /// The row's text must be in a read-only file mapping, whose pages are released once copied.
  /// Its bytes must remain valid until `finish`.
  void add(const Row& row);

  /// Completes the file, which must have a row, and syncs it.
  void finish();

 private:
  void flush_block();
  void release_copied_text();

  LmdbWriter file_;
  const Settings& settings_;
  std::size_t block_count_ = 0;
  std::vector<RowBytes> rows_;
  std::size_t text_bytes_ = 0;
  /// Source text that is in the new file and still counts as this process's resident memory.
  std::vector<Bytes> copied_text_;
  std::size_t copied_text_bytes_ = 0;
  PageVector<RowId> row_ids_;
  std::vector<IdEntry> ids_;
  SectionWriters index_writers_;
  ByteWriter buffer_;
};

/// An immutable file of rows. A RowTable tracks which of them are live.
class Segment {
 public:
  /// If `is_resident`, the rescore vectors are copied into memory.
  Segment(const DatabaseDirectory& directory, std::uint64_t number, bool is_resident = false);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  std::uint64_t get_number() const { return number_; }
  const LmdbFile& get_file() const { return file_; }
  const Settings& get_settings() const { return settings_; }
  const IdIndex& get_id_index() const { return ids_; }
  std::size_t get_row_count() const { return row_ids_.size(); }

  /// Returns every block in order, with all rows marked live.
  std::vector<Block> get_blocks() const;
  std::size_t get_resident_bytes() const { return resident_vectors_.bytes.size(); }

 private:
  void load_rescore_vectors();

  std::uint64_t number_;
  LmdbFile file_;
  Settings settings_;
  IdIndex ids_;
  /// A contiguous copy of the row ids of all blocks, so that opening does not read each block.
  std::span<const RowId> row_ids_;
  Mapping resident_vectors_;
  std::vector<Block> blocks_;

 public:
  AttachedIndexes indexes;
  /// Declared last, so that it is destroyed while the rows are still mapped.
  TextRegistry text_registry{file_.get_path(), [this] { return file_.is_truncated(); }};
};

}  // namespace bitsieve
