#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bitsieve::cli {

/// Enough for the largest document and metadata, with JSON escapes.
inline constexpr std::size_t max_line_bytes = std::size_t{512} << 20;

/// A buffered reader of a file or pipe. A returned view is valid until the next call, and is
/// followed by `padding` readable bytes. No call blocks for more bytes than it needs.
class Source {
 public:
  static constexpr std::size_t padding = 64;

  /// "-" is standard input.
  explicit Source(const std::filesystem::path& path);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source();

  const std::string& get_name() const { return name_; }
  /// Returns nullopt for a pipe.
  std::optional<std::uint64_t> size() const { return size_; }
  std::uint64_t get_position() const { return position_; }

  /// These return the next `count` bytes, or fewer at the end. Only `take` consumes them.
  std::string_view peek(std::size_t count);
  std::string_view take(std::size_t count);

  /// Returns the complete lines in the next `count` bytes, without consuming them.
  std::string_view peek_lines(std::size_t count);
  /// Consumes a line, and returns it without its LF or CRLF. Throws `RowError` if it exceeds
  /// `max_line_bytes`.
  std::optional<std::string_view> take_line();
  /// Skips a UTF-8 byte order mark. Throws if there is a UTF-16 one.
  void skip_byte_order_mark();

  /// These require a regular file.
  void seek(std::uint64_t position);
  void read_at(std::uint64_t position, std::span<char> bytes) const;

  /// Throws `invalid_argument`. The message is the file's name, a space and `reason`.
  [[noreturn]] void throw_file_error(const std::string& reason) const;

 private:
  std::string_view get_buffered_bytes() const { return {buffer_.data() + begin_, end_ - begin_}; }
  /// Returns false at the end of the file.
  bool read_more();
  [[noreturn]] void throw_read_error() const;

  std::string name_;
  int descriptor_;
  std::optional<std::uint64_t> size_;
  std::uint64_t position_ = 0;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool is_at_end_ = false;
};

}  // namespace bitsieve::cli
