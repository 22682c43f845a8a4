#pragma once

#include <map>
#include <optional>
#include <set>

#include "engine/snapshot/replay.hpp"
#include "engine/store/log_files.hpp"
#include "engine/store/manifest.hpp"
#include "engine/vector/graph_file.hpp"

namespace bitsieve {

/// Builds a snapshot by loading the files that the manifest lists and then replaying the logs. It
/// writes nothing, and tolerates a concurrent writer in another process.
class Recovery {
 public:
  struct LogEnd {
    std::uint64_t number;
    std::uint64_t offset;
  };

  Recovery(DatabaseDirectory directory, GraphMemory graph_memory,
           std::size_t rescore_memory_bytes = 0);

  /// Returns whether nothing was committed since the last `catch_up`. It costs two system calls,
  /// and throws `stale_handle` if the database is no longer at its path.
  bool is_current() const;

  /// Applies everything that was committed since the previous call. No search may use an earlier
  /// snapshot during the call.
  void catch_up();

  const DatabaseDirectory& get_directory() const { return directory_; }
  const Manifest& get_manifest() const { return manifest_; }
  const Snapshot& get_snapshot() const { return snapshot_; }
  /// Returns the codebook's write count after its file was loaded, before the log was replayed.
  std::size_t get_saved_codebook_write_count() const { return saved_codebook_write_count_; }
  /// Returns the end offset of the last complete transaction of each log, oldest log first.
  const std::vector<LogEnd>& get_log_ends() const { return log_ends_; }

 private:
  /// The new transactions of one log.
  struct LogTail {
    std::shared_ptr<WriteBuffer> log;
    std::vector<std::vector<wal::Extent>> transactions{};
  };
  using OpenFiles = std::map<FileName, SectionFile>;

  void check_same_database() const;
  /// `reload_snapshot` and `apply_new_transactions` return false if a checkpoint replaced the
  /// manifest while they read the logs.
  bool reload_snapshot();
  bool apply_new_transactions();
  OpenFiles open_files(const Manifest& manifest);
  void load_graph(const Manifest& manifest, const OpenFiles& files);
  void load_rows(const Manifest& manifest);
  void open_log(std::uint64_t number);
  std::vector<LogTail> read_logs();
  void replay_logs(const std::vector<LogTail>& log_tails);
  bool is_manifest_superseded(std::uint64_t generation) const;

  DatabaseDirectory directory_;
  GraphMemory graph_memory_;
  std::size_t rescore_memory_bytes_;
  Manifest manifest_;
  Snapshot snapshot_;
  std::size_t saved_codebook_write_count_ = 0;
  /// False until the snapshot is complete, and after an update of it fails partway.
  bool is_loaded_ = false;

  // The following members cache loaded files, so that a new manifest need not load them again.
  std::map<std::uint64_t, std::shared_ptr<const Segment>> segments_;
  std::set<std::uint64_t> graph_files_;
  std::shared_ptr<const Projection> projection_;
  std::shared_ptr<RescoreCache> rescore_cache_;

  // The newest log, its reader, and its watermark when it was last read.
  std::shared_ptr<WriteBuffer> log_;
  std::optional<wal::Reader> reader_;
  wal::SyncWatermark watermark_;
  std::vector<LogEnd> log_ends_;
};

}  // namespace bitsieve
