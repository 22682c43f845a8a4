#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <system_error>

#include "engine/base/checksum.hpp"
#include "engine/base/process.hpp"
#include "engine/io/descriptor.hpp"
#include "engine/io/file_system.hpp"

namespace bitsieve {
namespace {

namespace ipc = boost::interprocess;

constexpr int directory_flags = O_RDONLY | O_DIRECTORY;

/// `status` is the result of the system call that synced `path`.
void check_sync(int status, const Path& path, SyncReason reason) {
  if (status == 0) return;
  const std::string cause = std::generic_category().message(errno);
  throw_error(ErrorCode::io_error, "cannot sync {} for {}: {}", path.string(), reason, cause);
}

class SystemFile final : public File {
 public:
  SystemFile(int directory, Path path, int flags, Permissions permissions)
      : path_(std::move(path)),
        descriptor_(directory, path_.filename().c_str(), flags, static_cast<mode_t>(permissions),
                    path_) {}

  const Path& get_path() const override { return path_; }
  bool is_at_path() const override { return descriptor_.is_at(path_); }

  /// Required by Boost's `mapped_region`.
  ipc::mapping_handle_t get_mapping_handle() const {
    return ipc::ipcdetail::mapping_handle_from_file_handle(descriptor_.get());
  }

  std::uint64_t size() const override {
    struct stat status{};
    run_system_call("stat", path_, [&] { return ::fstat(descriptor_.get(), &status); });
    return status.st_size;
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> buffer) const override {
    std::size_t completed_bytes = 0;
    while (completed_bytes < buffer.size()) {
      const auto count = run_system_call("read", path_, [&] {
        return ::pread(descriptor_.get(), &buffer[completed_bytes], buffer.size() - completed_bytes,
                       off_t(offset + completed_bytes));
      });
      if (count == 0) break;
      completed_bytes += count;
    }
    return completed_bytes;
  }

  Mapping map(std::uint64_t offset, std::size_t size, MapMode mode) const override {
    if (size == 0) return {};
    try {
      const auto access = mode == MapMode::read ? ipc::read_only : ipc::copy_on_write;
      auto region = std::make_shared<ipc::mapped_region>(*this, access, off_t(offset), size);
      return {{static_cast<std::byte*>(region->get_address()), size}, region};
    } catch (const ipc::interprocess_exception& error) {
      throw_system_error("map", path_, error.get_native_error());
    }
  }

  void write_at(std::uint64_t offset, Bytes bytes) override {
    for (std::size_t completed_bytes = 0; completed_bytes < bytes.size();) {
      completed_bytes += run_system_call("write", path_, [&] {
        return ::pwrite(descriptor_.get(), &bytes[completed_bytes], bytes.size() - completed_bytes,
                        off_t(offset + completed_bytes));
      });
    }
  }

  void truncate(std::uint64_t size) override {
    run_system_call("truncate", path_, [&] { return ::ftruncate(descriptor_.get(), off_t(size)); });
  }

  void sync(SyncReason reason) override {
    check_sync(::fdatasync(descriptor_.get()), path_, reason);
  }

 private:
  Path path_;
  Descriptor descriptor_;
};

/// A `flock` on the directory itself. A POSIX record lock, such as Boost's `file_lock`, would not
/// exclude this process, and would be released when the application copied the directory.
class DirectoryLock {
 public:
  DirectoryLock(int directory, const Path& path)
      : descriptor_(directory, ".", directory_flags, 0, path) {
    if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) throw_system_error("lock", path);
      throw_error(ErrorCode::locked,
                  "{} is already open for writing, and one writer is allowed at a time",
                  path.string());
    }
    close_in_forked_child(descriptor_.get());
  }
  DirectoryLock(const DirectoryLock&) = delete;
  DirectoryLock& operator=(const DirectoryLock&) = delete;
  ~DirectoryLock() {
    ::flock(descriptor_.get(), LOCK_UN);
    cancel_close_in_forked_child(descriptor_.get());
  }

 private:
  Descriptor descriptor_;
};

class SystemDirectory final : public Directory {
 public:
  explicit SystemDirectory(Path path)
      : path_(std::move(path)), descriptor_(AT_FDCWD, path_.c_str(), directory_flags, 0, path_) {}

  const Path& get_path() const override { return path_; }
  bool is_at_path() const override { return descriptor_.is_at(path_); }

  std::unique_ptr<File> open(const std::string& name, Access access,
                             Permissions permissions) override {
    const int flags = access == Access::read     ? O_RDONLY
                      : access == Access::update ? O_RDWR
                                                 : O_RDWR | O_CREAT | O_TRUNC;
    return std::make_unique<SystemFile>(descriptor_.get(), path_ / name, flags, permissions);
  }

  void write_externally(const std::string& /*name*/, const std::function<void()>& write) override {
    write();
  }

  void rename(const std::string& from, const std::string& to) override {
    run_system_call("rename", path_ / from, [&] {
      return ::renameat(descriptor_.get(), from.c_str(), descriptor_.get(), to.c_str());
    });
  }

  void remove(const std::string& name) override {
    if (::unlinkat(descriptor_.get(), name.c_str(), 0) == 0) return;
    if (const int error = errno; error != ENOENT) throw_system_error("remove", path_ / name, error);
  }

  std::optional<FileStatus> get_status(const std::string& name) const override {
    struct stat status{};
    if (::fstatat(descriptor_.get(), name.c_str(), &status, 0) == 0) {
      return FileStatus{static_cast<std::uint64_t>(status.st_size),
                        static_cast<Permissions>(status.st_mode) & Permissions::all,
                        status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec};
    }
    if (const int error = errno; error != ENOENT) throw_system_error("stat", path_ / name, error);
    return std::nullopt;
  }

  std::vector<std::string> list_names() const override {
    const StandardDescriptorGuard guard;
    const int descriptor = run_system_call("list", path_, [&] {
      return ::openat(descriptor_.get(), ".", directory_flags | O_CLOEXEC);
    });
    const std::unique_ptr<DIR,
                          decltype([](DIR* directory_stream) { ::closedir(directory_stream); })>
        stream(::fdopendir(descriptor));
    if (!stream) {
      ::close(descriptor);
      throw std::bad_alloc();
    }
    std::vector<std::string> names;
    for (;;) {
      errno = 0;
      const dirent* const entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      if (const std::string_view name = entry->d_name; name != "." && name != "..") {
        names.emplace_back(name);
      }
    }
    if (errno != 0) throw_system_error("list", path_);
    return names;
  }

  std::uint64_t get_free_bytes() const override {
    struct statvfs status{};
    run_system_call("stat", path_, [&] { return ::fstatvfs(descriptor_.get(), &status); });
    return std::uint64_t{status.f_bavail} * status.f_frsize;
  }

  void sync(SyncReason reason) override { check_sync(::fsync(descriptor_.get()), path_, reason); }

  void sync_parent(SyncReason reason) override {
    // Opening the parent needs read permission. Without it, sync the whole file system.
    if (::faccessat(descriptor_.get(), "..", R_OK, AT_EACCESS) != 0) {
      return check_sync(::syncfs(descriptor_.get()), path_, reason);
    }
    const Path parent_path = path_.parent_path();
    const Descriptor parent(descriptor_.get(), "..", directory_flags, 0, parent_path);
    check_sync(::fsync(parent.get()), parent_path, reason);
  }

  std::shared_ptr<void> lock() override {
    return std::make_shared<DirectoryLock>(descriptor_.get(), path_);
  }

 private:
  Path path_;
  Descriptor descriptor_;
};

class SystemFileSystem final : public FileSystem {
 public:
  PathKind get_path_kind(const Path& path) override {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) {
      return S_ISDIR(status.st_mode) ? PathKind::directory : PathKind::file;
    }
    if (errno != ENOENT) throw_system_error("stat", path);
    return PathKind::missing;
  }

  void create_directory(const Path& path, Permissions permissions) override {
    if (::mkdir(path.c_str(), static_cast<mode_t>(permissions)) != 0 && errno != EEXIST) {
      throw_system_error("create", path);
    }
  }

  void remove_empty_directory(const Path& path) override {
    if (::rmdir(path.c_str()) != 0 && errno != ENOENT && errno != ENOTEMPTY) {
      throw_system_error("remove", path);
    }
  }

  std::shared_ptr<Directory> open_directory(const Path& path) override {
    return std::make_shared<SystemDirectory>(path);
  }

  // Without /proc, every boot has the same id.
  std::uint64_t get_boot_id() override {
    static const std::uint64_t id = [] {
      const std::string text = read_kernel_file("/proc/sys/kernel/random/boot_id");
      return compute_checksum(to_bytes(text.substr(0, text.find('\n')))) | 1;
    }();
    return id;
  }
};

}  // namespace

FileSystem& get_system_file_system() {
  static auto* const file_system = new SystemFileSystem;  // Outlives global databases.
  return *file_system;
}

}  // namespace bitsieve
