#pragma once

#include <sys/types.h>

#include <cerrno>
#include <filesystem>
#include <string>

#include "engine/base/errors.hpp"

namespace bitsieve {

/// Runs a system call, retrying on EINTR, and returns its result. Throws if it is negative.
template <typename Call>
auto run_system_call(const char* action, const std::filesystem::path& path, Call call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw_system_error(action, path);
  }
}

/// Opens a placeholder on each of the descriptors 0 to 2 that is closed, for as long as any
/// instance exists. A file that is opened meanwhile, by any library, cannot receive the
/// application's standard output.
class StandardDescriptorGuard {
 public:
  StandardDescriptorGuard();
  StandardDescriptorGuard(const StandardDescriptorGuard&) = delete;
  StandardDescriptorGuard& operator=(const StandardDescriptorGuard&) = delete;
  ~StandardDescriptorGuard();
};

/// An owned file descriptor. It is at least 3, and is closed on `exec`.
class Descriptor {
 public:
  /// Opens `name` as `openat` does. `path` names the file in errors.
  Descriptor(int directory, const char* name, int flags, mode_t mode,
             const std::filesystem::path& path);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

  /// Returns whether `path` resolves to the open file.
  bool is_at(const std::filesystem::path& path) const;

 private:
  int descriptor_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

/// Returns the first 4,096 bytes of a file in /proc or /sys, or nothing if it is unreadable.
std::string read_kernel_file(const std::filesystem::path& path);

}  // namespace bitsieve
