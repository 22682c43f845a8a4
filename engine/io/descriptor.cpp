#include "engine/io/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <utility>

namespace bitsieve {
namespace {

/// The state that all StandardDescriptorGuards share.
struct PlaceholderDescriptors {
  std::mutex mutex;
  int guard_count = 0;
  std::array<bool, STDERR_FILENO + 1> is_open{};

  void close_all() {
    for (int descriptor = 0; descriptor <= STDERR_FILENO; ++descriptor) {
      if (std::exchange(is_open[descriptor], false)) ::close(descriptor);
    }
  }
};

constinit PlaceholderDescriptors placeholders;

}  // namespace

StandardDescriptorGuard::StandardDescriptorGuard() {
  [[maybe_unused]] static const int fork_handlers =
      ::pthread_atfork([] { placeholders.mutex.lock(); }, [] { placeholders.mutex.unlock(); },
                       [] {
                         placeholders.close_all();
                         placeholders.guard_count = 0;
                         placeholders.mutex.unlock();
                       });
  const std::lock_guard lock(placeholders.mutex);
  ++placeholders.guard_count;
  // Reads and writes on an O_PATH descriptor fail with EBADF, as on a closed one.
  for (int descriptor = 0; (descriptor = ::open("/", O_PATH | O_CLOEXEC)) >= 0;) {
    if (descriptor > STDERR_FILENO) {
      ::close(descriptor);
      break;
    }
    placeholders.is_open[descriptor] = true;
  }
}

StandardDescriptorGuard::~StandardDescriptorGuard() {
  const std::lock_guard lock(placeholders.mutex);
  if (--placeholders.guard_count == 0) placeholders.close_all();
}

Descriptor::Descriptor(int directory, const char* name, int flags, mode_t mode,
                       const std::filesystem::path& path) {
  const StandardDescriptorGuard guard;
  descriptor_ = run_system_call("open", path,
                                [&] { return ::openat(directory, name, flags | O_CLOEXEC, mode); });
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) {
    const int error = errno;
    ::close(descriptor_);
    throw_system_error("stat", path, error);
  }
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

Descriptor::~Descriptor() { ::close(descriptor_); }

// The open descriptor keeps the inode allocated, so no other file can have its number.
bool Descriptor::is_at(const std::filesystem::path& path) const {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) {
    return status.st_dev == device_ && status.st_ino == inode_;
  }
  if (errno == ENOENT || errno == ENOTDIR) return false;
  // A process that has dropped its privileges may be unable to resolve the path.
  if (errno == EACCES && ::fstat(descriptor_, &status) == 0) return status.st_nlink > 0;
  throw_system_error("stat", path);
}

std::string read_kernel_file(const std::filesystem::path& path) {
  try {
    const Descriptor file(AT_FDCWD, path.c_str(), O_RDONLY, 0, path);
    std::string text(4096, '\0');
    text.resize(run_system_call("read", path,
                                [&] { return ::read(file.get(), text.data(), text.size()); }));
    return text;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace bitsieve
