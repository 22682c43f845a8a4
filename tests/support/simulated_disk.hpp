#pragma once

#include <map>
#include <mutex>
#include <random>
#include <set>

#include "engine/io/file_system.hpp"

namespace bitsieve::test {

/// A file system that injects faults and simulates the state of the disk after a power failure.
///
/// Real files under `root` act as the page cache, so that memory mappings and LMDB work unchanged.
/// The synced contents are tracked separately. It supports only `root` and its direct
/// subdirectories.
class SimulatedDisk final : public FileSystem {
 public:
  enum class Outcome {
    succeed,
    fail,          ///< A write may be partial. A sync marks dirty sectors clean, as Linux does.
    kill_process,  ///< Simulates a killed process: the operation throws.
    skip,          ///< A sync does nothing, and reports success.
  };

  struct Operation {
    enum class Type { create, write, truncate, sync, sync_directory, rename, remove } type;
    Path path;
    SyncReason reason = nullptr;
  };

  /// The file contents, by directory name and file name.
  using Image = std::map<std::string, std::map<std::string, std::string>>;

  /// Replaces the contents of `root` with `image`, and treats all of it as synced.
  SimulatedDisk(Path root, const Image& image, std::uint64_t seed);

  /// Called before every operation that changes the disk, one call at a time.
  std::function<Outcome(const Operation&)> on_operation = [](const Operation&) {
    return Outcome::succeed;
  };

  /// The value that `get_free_bytes` returns.
  std::uint64_t free_bytes = std::uint64_t{1} << 40;

  /// Returns a random state in which a power failure could now leave the disk. Each unsynced sector
  /// has any of its versions, or is dropped or garbled. Each unsynced directory change is applied
  /// or lost.
  Image make_power_failure_image();

  PathKind get_path_kind(const Path& path) override {
    return get_system_file_system().get_path_kind(path);
  }
  void create_directory(const Path& path, Permissions permissions) override;
  void remove_empty_directory(const Path& path) override {
    get_system_file_system().remove_empty_directory(path);
  }
  std::shared_ptr<Directory> open_directory(const Path& path) override;
  std::uint64_t get_boot_id() override { return boot_id_; }

 private:
  class SimulatedFile;
  class SimulatedDirectory;

  struct Inode {
    std::string cached;
    std::string durable;
    /// Since the last sync: each sector's versions, and the file's sizes.
    std::map<std::size_t, std::vector<std::string>> dirty_sectors;
    std::vector<std::size_t> unsynced_sizes;

    void write(std::size_t offset, std::string_view bytes);
    void resize(std::size_t size);
    void sync();
  };
  using Entries = std::map<std::string, std::shared_ptr<Inode>>;

  struct DirectoryState {
    Entries cached;
    Entries durable;
    /// Each change is applied or lost atomically. A null inode is a removal.
    std::vector<Entries> unsynced_changes;
    bool exists_durably = false;

    void record_change(const Entries& entries);
  };

  /// Calls `on_operation`, which may use other databases although the engine holds mutexes.
  Outcome intercept(const Operation& operation) const;
  /// Throws if the operation must fail. Returns false if it must be skipped.
  bool check_operation(const Operation& operation);
  std::string make_torn_contents(const Inode& inode, std::size_t fault_period);

  Path root_;
  std::recursive_mutex mutex_;
  std::mt19937_64 random_;
  std::uint64_t boot_id_ = random_() | 1;
  std::map<std::string, DirectoryState> directories_;
};

}  // namespace bitsieve::test
