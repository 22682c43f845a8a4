#pragma once

#include <cstdint>
#include <format>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bitsieve::cli {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// An error in one input row. The caller that knows the row's location catches it and adds that.
class RowError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit RowError(std::format_string<Args...> format, Args&&... args)
      : std::runtime_error(std::format(format, std::forward<Args>(args)...)) {}
};

std::string_view trim_whitespace(std::string_view text);
std::string to_lowercase(std::string_view text);

/// Accepts only the canonical form of an integer, so "007" and "+7" remain strings.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// Parses `text` as a pgvector value, PostgreSQL array, Python list or NumPy array, into `vector`.
void parse_vector(std::string_view text, std::vector<float>& vector);

/// Returns `text` as a JSON string. Invalid UTF-8 becomes U+FFFD.
std::string quote_json_string(std::string_view text);
/// Quotes `text` for a message, truncated to `max_bytes` at a character boundary.
std::string quote_excerpt(std::string_view text, std::size_t max_bytes = 40);

}  // namespace bitsieve::cli
