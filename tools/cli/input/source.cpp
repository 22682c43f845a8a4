#include "source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "bitsieve/error.hpp"
#include "text.hpp"

namespace bitsieve::cli {

constexpr std::size_t initial_buffer_bytes = 128 << 10;

Source::Source(const std::filesystem::path& path)
    : name_(path == "-" ? "standard input" : path.string()),
      descriptor_(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                              : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      buffer_(initial_buffer_bytes + padding) {
  struct stat status{};
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0) throw_read_error();
  if (S_ISDIR(status.st_mode)) {
    ::close(descriptor_);
    throw_file_error(
        "is a directory: name the files in it. To import a Parquet directory, pass --format "
        "parquet to the bitsieve command that pip installs");
  }
  if (S_ISREG(status.st_mode) && ::lseek(descriptor_, 0, SEEK_CUR) == 0) size_ = status.st_size;
}

Source::~Source() { ::close(descriptor_); }

void Source::throw_read_error() const {
  if (errno == EINTR) throw Error(ErrorCode::cancelled, "interrupted");
  throw Error(ErrorCode::io_error,
              "cannot read " + name_ + ": " + std::generic_category().message(errno));
}

void Source::throw_file_error(const std::string& reason) const {
  throw Error(ErrorCode::invalid_argument, name_ + " " + reason);
}

bool Source::read_more() {
  if (is_at_end_) return false;
  if (const std::size_t capacity = buffer_.size() - padding; end_ == capacity) {
    std::memmove(buffer_.data(), &buffer_[begin_], end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
    if (end_ > capacity / 2) buffer_.resize(2 * capacity + padding);
  }
  const ssize_t count = ::read(descriptor_, &buffer_[end_], buffer_.size() - padding - end_);
  if (count < 0) throw_read_error();
  end_ += count;
  is_at_end_ = count == 0;
  return !is_at_end_;
}

std::string_view Source::peek(std::size_t count) {
  while (get_buffered_bytes().size() < count && read_more()) {
  }
  return get_buffered_bytes().substr(0, count);
}

std::string_view Source::take(std::size_t count) {
  const std::string_view bytes = peek(count);
  begin_ += bytes.size();
  position_ += bytes.size();
  return bytes;
}

std::string_view Source::peek_lines(std::size_t count) {
  const std::string_view bytes = peek(count);
  return bytes.size() < count ? bytes : bytes.substr(0, bytes.find_last_of("\r\n") + 1);
}

std::optional<std::string_view> Source::take_line() {
  std::size_t length = get_buffered_bytes().find('\n');
  while (length == std::string_view::npos) {
    const std::size_t searched_bytes = get_buffered_bytes().size();
    if (searched_bytes > max_line_bytes) throw RowError("the line is longer than 512 MiB");
    if (!read_more() && searched_bytes == 0) return std::nullopt;
    length = is_at_end_ ? searched_bytes : get_buffered_bytes().find('\n', searched_bytes);
  }
  std::string_view line = take(length + 1).substr(0, length);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

void Source::skip_byte_order_mark() {
  const std::string_view prefix = peek(2);
  if (prefix == "\xFF\xFE" || prefix == "\xFE\xFF") throw_file_error("is UTF-16: save it as UTF-8");
  if (peek(1) == "\xEF" && peek(3) == byte_order_mark) take(3);
}

void Source::seek(std::uint64_t position) {
  if (position >= position_ && position - position_ <= get_buffered_bytes().size()) {
    take(position - position_);
    return;
  }
  if (::lseek(descriptor_, static_cast<off_t>(position), SEEK_SET) < 0) throw_read_error();
  position_ = position;
  begin_ = end_ = 0;
  is_at_end_ = false;
}

void Source::read_at(std::uint64_t position, std::span<char> bytes) const {
  const ssize_t count =
      ::pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(position));
  if (count < 0) throw_read_error();
  if (static_cast<std::size_t>(count) < bytes.size()) throw_file_error("is truncated");
}

}  // namespace bitsieve::cli
