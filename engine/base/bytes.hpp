#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/base/errors.hpp"

namespace bitsieve {

static_assert(std::endian::native == std::endian::little, "files hold little-endian values");

using Bytes = std::span<const std::byte>;

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

template <typename T>
T load_value(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

template <typename T>
void store_value(std::byte* destination, const T& value) {
  std::memcpy(destination, &value, sizeof(T));
}

template <typename Range>
Bytes to_bytes(const Range& range) {
  return std::as_bytes(std::span(std::data(range), std::size(range)));
}

template <typename T>
Bytes value_to_bytes(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline std::string_view to_text_view(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// `bytes` must be aligned for T.
template <typename T>
std::span<const T> view_as(Bytes bytes) {
  const std::size_t count = bytes.size() / sizeof(T);
  return {std::start_lifetime_as_array<T>(bytes.data(), count), count};
}

class ByteWriter {
 public:
  void write_bytes(Bytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

  template <typename T>
  void write_value(const T& value) {
    store_value(append_zeros(sizeof(T)), value);
  }

  /// Writes a 64-bit element count, then the elements.
  template <typename Range>
  void write_array(const Range& range) {
    write_value<std::uint64_t>(std::size(range));
    write_bytes(to_bytes(range));
  }

  /// Appends `size` zero bytes, and returns a pointer to them that is valid until the next append.
  std::byte* append_zeros(std::size_t size) {
    bytes_.resize(bytes_.size() + size);
    return bytes_.data() + bytes_.size() - size;
  }

  void clear() { bytes_.clear(); }
  std::size_t size() const { return bytes_.size(); }
  Bytes get_bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

/// Deserializes the output of a ByteWriter. Every length is checked against the remaining bytes
/// before it is used, and one that exceeds them throws `corruption`.
class ByteReader {
 public:
  /// `file` names the source in errors, and must outlive the reader.
  ByteReader(Bytes bytes, const std::filesystem::path& file) : remaining_(bytes), file_(file) {}

  Bytes read_bytes(std::size_t count, std::size_t element_bytes = 1) {
    require(count <= remaining_.size() / element_bytes,
            "a stored length exceeds the remaining bytes");
    const Bytes bytes = remaining_.first(count * element_bytes);
    remaining_ = remaining_.subspan(bytes.size());
    return bytes;
  }

  template <typename T>
  T read_value() {
    return load_value<T>(read_bytes(sizeof(T)).data());
  }

  template <typename T>
  std::vector<T> read_array() {
    const Bytes bytes = read_bytes(read_value<std::uint64_t>(), sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  Bytes read_byte_array() { return read_bytes(read_value<std::uint64_t>()); }
  Bytes get_remaining_bytes() const { return remaining_; }
  const std::filesystem::path& get_file_path() const { return file_; }

  /// Throws `corruption` with `reason` unless `condition` is true.
  void require(bool condition, const char* reason) const {
    if (!condition) throw_corruption(file_, "{}", reason);
  }

 private:
  Bytes remaining_;
  const std::filesystem::path& file_;
};

}  // namespace bitsieve
