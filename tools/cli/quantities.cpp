#include "quantities.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>

#include "input/text.hpp"

namespace bitsieve::cli {
namespace {

using Units = std::map<std::string, double>;

/// Accepts values from 0 to 2^53, the range in which a double holds every integer.
std::optional<double> parse_with_unit(std::string_view text, const Units& units) {
  std::string normalized_text = to_lowercase(text);
  std::erase(normalized_text, '_');
  const std::size_t unit_offset = normalized_text.find_last_of("0123456789") + 1;
  const auto number = parse_number(normalized_text.substr(0, unit_offset));
  const auto unit = units.find(
      std::string(trim_whitespace(std::string_view(normalized_text).substr(unit_offset))));
  if (!number || unit == units.end()) return std::nullopt;
  const double value = *number * unit->second;
  return value >= 0 && value <= 0x1p53 ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<std::size_t> parse_count(std::string_view text) {
  const auto value =
      parse_with_unit(text, {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"b", 1e9}, {"g", 1e9}});
  if (!value || std::abs(*value - std::round(*value)) > *value * 1e-15) return std::nullopt;
  return std::llround(*value);
}

std::optional<std::size_t> parse_bytes(std::string_view text) {
  Units units{{"", 1}, {"b", 1}};
  int power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "ib"] = std::pow(1024, ++power);
    units[prefix + "b"] = std::pow(1000, power);
  }
  const auto value = parse_with_unit(text, units);
  return value ? std::optional<std::size_t>(std::llround(*value)) : std::nullopt;
}

std::string format_count(std::size_t count) {
  std::string text = std::to_string(count);
  for (std::size_t offset = text.size(); offset > 3;) text.insert(offset -= 3, 1, ',');
  return text;
}

std::string format_decimal(double number, int decimal_places) {
  return std::format("{:.{}f}", number, decimal_places);
}

std::string format_bytes(std::size_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  while (size >= 1024) {
    size /= 1024;
    ++unit;
  }
  return format_decimal(size, unit == 0 || size >= 100 ? 0
                              : size >= 10             ? 1
                                                       : 2) +
         " " + units.at(unit);
}

std::string format_duration(double seconds) {
  const auto total_seconds = std::llround(std::max(seconds, 0.0));
  if (total_seconds < 3600) return std::format("{}:{:02}", total_seconds / 60, total_seconds % 60);
  return std::format("{}:{:02}:{:02}", total_seconds / 3600, total_seconds / 60 % 60,
                     total_seconds % 60);
}

}  // namespace bitsieve::cli
