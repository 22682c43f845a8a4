#pragma once

#include <bit>
#include <cstring>
#include <format>
#include <string_view>
#include <vector>

#include "source.hpp"
#include "text.hpp"

namespace bitsieve::cli {

static_assert(std::endian::native == std::endian::little);

template <typename T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Returns the value that `bytes` starts with. `bytes` has at least `sizeof(T)` bytes.
template <typename T>
T load_prefix(std::string_view bytes) {
  return load<T>(&bytes.front());
}

inline void load_floats(std::string_view bytes, std::vector<float>& vector) {
  vector.resize(bytes.size() / sizeof(float));
  std::memcpy(vector.data(), bytes.data(), bytes.size());
}

inline std::string_view take_row(Source& source, std::size_t bytes) {
  const std::string_view row = source.take(bytes);
  if (row.size() < bytes) throw RowError("the file is truncated");
  return row;
}

/// Throws unless exactly `row_count` rows of `row_bytes` remain in `source`. A pipe is not checked,
/// because its size is unknown.
inline void require_rows(const Source& source, std::uint64_t row_count, std::size_t row_bytes) {
  const auto size = source.size();
  if (!size) return;
  const std::uint64_t remaining_bytes = *size - source.get_position();
  if (row_count > remaining_bytes / row_bytes)
    source.throw_file_error(std::format("is truncated: its header declares {} rows", row_count));
  if (remaining_bytes > row_count * row_bytes)
    source.throw_file_error(
        std::format("has trailing data after the {} rows that it declares", row_count));
}

inline void require_end(Source& source) {
  if (!source.peek(1).empty())
    source.throw_file_error("has trailing data after the rows that it declares");
}

}  // namespace bitsieve::cli
