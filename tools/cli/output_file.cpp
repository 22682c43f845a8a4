#include "output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <format>
#include <iostream>

#include "bitsieve/error.hpp"
#include "export_permissions.hpp"
#include "input/text.hpp"

namespace bitsieve::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_write_error(const fs::path& path, int error = errno) {
  throw Error(ErrorCode::io_error,
              std::format("cannot write {}: {}", path == "-" ? "to standard output" : path.string(),
                          std::generic_category().message(error)));
}

/// Follows `path` while it is a symbolic link, even to a file that does not exist yet.
fs::path resolve_links(fs::path path) {
  constexpr int max_link_count = 40;
  for (int link_count = 0; link_count < max_link_count && fs::is_symlink(path); ++link_count)
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

}  // namespace

OutputFile::OutputFile(fs::path path, const fs::path& database) : path_(std::move(path)) {
  if (path_ == "-") return;
  const fs::file_status status = fs::symlink_status(path_);
  if (!fs::exists(status) || fs::is_regular_file(status)) {
    open_temporary_file(database);
  } else {
    open_directly(database);
  }
}

void OutputFile::open_temporary_file(const fs::path& database) {
  const gid_t group_id = predict_group_id(path_);
  mode_t mode = get_database_mode_limit(database, group_id);
  struct stat replaced_status{};
  const bool is_replacement = ::stat(path_.c_str(), &replaced_status) == 0;
  if (is_replacement) mode &= replaced_status.st_mode & get_mode_limit(path_, group_id);
  int descriptor = -1;
  // The name must be unused, because a file that a killed process left would keep its own mode.
  for (int suffix = ::getpid(); descriptor < 0; ++suffix) {
    temporary_path_ = std::format("{}.partial-{}", path_.string(), suffix);
    descriptor = ::open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0 && errno != EEXIST) throw_write_error(path_);
  }
  // The umask applies only to a new file. A failure leaves a narrower mode, which is safe.
  if (is_replacement) ::fchmod(descriptor, mode);
  attach_stream(descriptor);
}

void OutputFile::open_directly(const fs::path& database) {
  const gid_t group_id = predict_group_id(resolve_links(path_));
  const int descriptor = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC,
                                get_database_mode_limit(database, group_id));
  attach_stream(descriptor);
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) throw_write_error(path_);
  if (!S_ISREG(status.st_mode)) return;
  const mode_t excess_bits =
      status.st_mode & (S_IRWXG | S_IRWXO) & ~get_database_mode_limit(database, status.st_gid);
  // As with "-", the mode of a file that the caller opened is the caller's choice.
  const bool is_redirection = path_.parent_path() == "/dev" || path_.parent_path() == "/dev/fd";
  if (excess_bits != 0 && !is_redirection &&
      ::fchmod(descriptor, status.st_mode & ALLPERMS & ~excess_bits) != 0) {
    throw_write_error(path_);
  }
  if (::ftruncate(descriptor, 0) != 0) throw_write_error(path_);
}

void OutputFile::attach_stream(int descriptor) {
  if (descriptor < 0) throw_write_error(path_);
  file_.reset(::fdopen(descriptor, "w"));
  if (file_) return;
  const int error = errno;
  ::close(descriptor);
  if (!temporary_path_.empty()) ::unlink(temporary_path_.c_str());
  throw_write_error(path_, error);
}

OutputFile::~OutputFile() {
  std::error_code ignored_error;
  if (!temporary_path_.empty()) fs::remove(temporary_path_, ignored_error);
}

void OutputFile::write(std::string_view bytes) {
  const bool is_written =
      file_ ? std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size()
            : !(std::cout << bytes).fail();
  if (!is_written) throw_write_error(path_);
}

bool OutputFile::rewrite_start(std::string_view bytes) {
  if (temporary_path_.empty()) return false;
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) throw_write_error(path_);
  write(bytes);
  return true;
}

void OutputFile::commit() {
  if (file_ ? std::fflush(file_.get()) != 0 : std::cout.flush().fail()) throw_write_error(path_);
  if (temporary_path_.empty()) return;
  if (::fsync(::fileno(file_.get())) != 0) throw_write_error(path_);
  fs::rename(temporary_path_, path_);
}

}  // namespace bitsieve::cli
