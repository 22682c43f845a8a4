#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace bitsieve::cli {

/// Parses a decimal count, such as "010", "1_000", "1e6", "2.5k", "40M" or "1B".
std::optional<std::size_t> parse_count(std::string_view text);
/// Parses a size. "8GiB" and "8G" use powers of 1,024, and "8GB" uses powers of 1,000.
std::optional<std::size_t> parse_bytes(std::string_view text);

/// These return text such as "1,234,567", "1.50 GiB", "0.984" and "1:02:03", respectively.
std::string format_count(std::size_t count);
std::string format_bytes(std::size_t bytes);
std::string format_decimal(double number, int decimal_places);
std::string format_duration(double seconds);

}  // namespace bitsieve::cli
