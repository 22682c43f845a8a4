#pragma once

#include <memory>
#include <vector>

#include "engine/inverted/term_run.hpp"
#include "engine/store/database_directory.hpp"

namespace bitsieve {

/// The runs of an external merge sort. Runs are kept in memory up to `memory_limit_bytes`, and
/// later runs are spilled to a temporary file, which is unlinked as soon as it is created.
class RunStore {
 public:
  static constexpr std::size_t default_memory_limit_bytes = std::size_t{16} << 20;

  /// No file of the database may have the name `spill_name`. `directory` must outlive the store.
  RunStore(const DatabaseDirectory& directory, FileName spill_name,
           std::size_t memory_limit_bytes = default_memory_limit_bytes)
      : directory_(directory), spill_name_(spill_name), memory_limit_bytes_(memory_limit_bytes) {}

  void add_run(TermRun run);

  /// Returns one cursor for each run, in the order added. They are valid until the store changes.
  std::vector<TermCursor> open_cursors() const;

 private:
  /// A range of the spill file that starts at a restart point and contains only complete entries.
  struct Chunk {
    std::uint64_t offset;
    std::size_t size;
    std::uint64_t checksum;
  };

  void spill_run(const TermRun& run);
  void read_chunk(const Chunk& chunk, std::vector<char>& buffer) const;

  const DatabaseDirectory& directory_;
  FileName spill_name_;
  std::size_t memory_limit_bytes_;
  std::size_t memory_bytes_ = 0;
  std::vector<TermRun> resident_runs_;
  std::unique_ptr<File> spill_file_;
  std::uint64_t spilled_bytes_ = 0;
  std::vector<std::vector<Chunk>> spilled_runs_;
};

}  // namespace bitsieve
