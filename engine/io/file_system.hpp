#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/bytes.hpp"
#include "engine/base/pages.hpp"
#include "wal/log_file.hpp"

namespace bitsieve {

using Path = std::filesystem::path;

enum class MapMode {
  read,           ///< Read-only. May extend past the end of the file, and reflects appends.
  copy_on_write,  ///< Writable; pages are shared with other processes until they are written.
};

using wal::SyncReason;

/// An open file. It stays readable after it is removed. Failures throw `io_error`.
class File : public wal::LogFile {
 public:
  /// Returns whether `get_path()` still resolves to this file. It costs one system call.
  virtual bool is_at_path() const = 0;
  virtual Mapping map(std::uint64_t offset, std::size_t size, MapMode mode) const = 0;
};

enum class Access { read, update, create };
enum class PathKind { missing, file, directory };

using Permissions = std::filesystem::perms;
inline constexpr Permissions default_file_permissions{0666};

struct FileStatus {
  std::uint64_t size = 0;
  Permissions permissions = Permissions::none;
  /// When the file's contents or attributes last changed, in nanoseconds since 1970.
  std::int64_t change_time_ns = 0;

  bool operator==(const FileStatus&) const = default;
};

/// An open directory. Names resolve against it, not against its path, so its operations never
/// affect another directory that later takes that path. Failures throw `io_error`.
class Directory {
 public:
  virtual ~Directory() = default;

  /// Returns the path by which the directory was opened.
  virtual const Path& get_path() const = 0;
  /// Returns whether `get_path()` still resolves to this directory.
  virtual bool is_at_path() const = 0;

  /// Throws `not_found` for a missing file. `Access::create` truncates an existing file, and gives
  /// a new one `permissions`, less the umask.
  virtual std::unique_ptr<File> open(const std::string& name, Access access,
                                     Permissions permissions) = 0;
  /// Runs `write`, in which a library writes the file `name` with its own system calls. Those
  /// writes are not synced.
  virtual void write_externally(const std::string& name, const std::function<void()>& write) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Ignores a missing file.
  virtual void remove(const std::string& name) = 0;

  /// Returns nothing only if the entry does not exist. The name "." is the directory itself.
  virtual std::optional<FileStatus> get_status(const std::string& name) const = 0;
  virtual std::vector<std::string> list_names() const = 0;
  virtual std::uint64_t get_free_bytes() const = 0;

  /// Makes the creations, renames and removals in the directory durable.
  virtual void sync(SyncReason reason) = 0;
  /// Makes the directory's own entry in its parent durable.
  virtual void sync_parent(SyncReason reason) = 0;
  /// Excludes other lockers, in any process, until the result is destroyed. Throws `locked`.
  virtual std::shared_ptr<void> lock() = 0;
};

/// The engine's only access to the disk, which tests replace with a simulator.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual PathKind get_path_kind(const Path& path) = 0;
  /// Ignores an existing directory. The umask applies to `permissions`.
  virtual void create_directory(const Path& path, Permissions permissions) = 0;
  /// Ignores a directory that is missing or not empty.
  virtual void remove_empty_directory(const Path& path) = 0;
  /// Throws `not_found` for a missing directory.
  virtual std::shared_ptr<Directory> open_directory(const Path& path) = 0;
  /// Returns a nonzero id that changes when the system restarts, and so loses its page cache.
  virtual std::uint64_t get_boot_id() = 0;

  /// Opens a file outside any open directory.
  std::unique_ptr<File> open(const Path& path, Access access) {
    return open_directory(path.parent_path())
        ->open(path.filename(), access, default_file_permissions);
  }
};

FileSystem& get_system_file_system();

}  // namespace bitsieve
