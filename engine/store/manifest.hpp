#pragma once

#include <cstdint>
#include <vector>

#include "engine/store/block.hpp"
#include "engine/store/database_directory.hpp"
#include "engine/store/resume_tokens.hpp"

namespace bitsieve {

/// The state of the database at its last checkpoint. Replacing this file is the only commit point
/// besides the log. A file is obsolete unless the manifest lists it or it is a log from `first_log`
/// on.
struct Manifest {
  /// The live rows of a segment block that has deletions.
  struct DeletionMask {
    std::uint64_t ordinal;
    RowMask live_mask;
  };
  struct SegmentEntry {
    std::uint64_t number;
    std::vector<DeletionMask> deletion_masks;

    /// Clears the bits of deleted rows in the live masks of the segment's `blocks`.
    void apply_deletions(std::span<Block> blocks, const Path& file) const;
  };
  struct GraphEntry {
    std::uint64_t number;
    std::uint64_t size;
  };

  /// The checkpoint's number, which is also the number of the files that it wrote.
  std::uint64_t generation = 0;
  Settings settings{};
  CommitCounters counters{};
  /// The number of the first log to replay.
  std::uint64_t first_log = 1;
  /// The numbers of the codebook, upper layers and tuning queries files, or 0 for an absent file.
  std::uint64_t codebook = 0;
  std::uint64_t upper_layers = 0;
  std::uint64_t queries = 0;
  /// A full graph file, followed by its delta files in order.
  std::vector<GraphEntry> graph{};
  std::vector<SegmentEntry> segments{};
  /// The serialized Calibration, which this module does not interpret.
  std::vector<std::byte> calibration{};
  ResumeTokens resume_tokens{};

  /// Returns the manifest of an epoch that has no rows yet.
  static Manifest make_initial(const Settings& settings);

  /// The projection file is written with the first manifest of an epoch that uses PCA.
  FileName get_projection_name() const {
    return {FileKind::projection, settings.epoch << epoch_shift};
  }

  /// Returns the write-once files that this manifest references.
  std::vector<FileName> list_files() const;

  ByteWriter encode() const;
  static Manifest decode(ByteReader in, std::uint32_t version = format_version);

  static Manifest read(const DatabaseDirectory& directory);
  /// Reads only the manifest's file header.
  static std::uint64_t read_generation(const DatabaseDirectory& directory);

  /// Writes this manifest under a numbered name and syncs the directory, which makes the names of
  /// all new files durable.
  void stage(const DatabaseDirectory& directory) const;
  /// Makes the staged manifest the current one. If this throws, either may be current.
  void commit(const DatabaseDirectory& directory) const;
};

}  // namespace bitsieve
