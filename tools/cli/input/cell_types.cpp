#include "cell_types.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "metadata.hpp"
#include "text.hpp"
#include "timestamp.hpp"

namespace bitsieve::cli {
namespace {

std::optional<std::string> convert_number_to_json(std::string text) {
  // JSON requires a digit before the decimal point. Any other leading zero, or a plus sign,
  // indicates an identifier and not a number.
  const std::size_t digit_offset = text.starts_with('-') ? 1 : 0;
  if (text[digit_offset] == '.') text.insert(digit_offset, "0");
  if (std::isdigit(static_cast<unsigned char>(text[digit_offset])) == 0) return std::nullopt;
  return is_json_number(text) ? std::optional(text) : std::nullopt;
}

}  // namespace

bool is_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 9> null_markers{"",     "na",   "n/a",  "#n/a", "nan",
                                                         "null", "none", "<na>", "-"};
  cell = trim_whitespace(cell);
  return cell.size() <= 4 &&
         std::count(null_markers.begin(), null_markers.end(), to_lowercase(cell)) > 0;
}

bool resembles_number(std::string_view cell) {
  std::string digits(cell);
  std::erase_if(digits, [](char byte) {
    return (byte & 0x80) != 0 || std::string_view("$%,'() ").find(byte) != std::string_view::npos;
  });
  return parse_number(digits).has_value();
}

CellType widen_cell_type(CellType column_type, std::string_view cell, char separator) {
  if (column_type == CellType::text || is_missing(cell)) return column_type;
  for (const CellType type : {CellType::number, CellType::decimal_comma_number, CellType::boolean,
                              CellType::compound, CellType::timestamp}) {
    const bool is_compatible =
        column_type == CellType::unknown || column_type == type ||
        (column_type == CellType::number && type == CellType::decimal_comma_number);
    if (type == CellType::decimal_comma_number && separator != ';') continue;
    if (is_compatible && convert_cell_to_json(cell, type)) return type;
  }
  return CellType::text;
}

bool is_boolean_letter(std::string_view cell) {
  return trim_whitespace(cell) == "t" || trim_whitespace(cell) == "f";
}

std::size_t count_fraction_digits(std::string_view number) {
  number = trim_whitespace(number);
  number = number.substr(0, number.find_first_of("eE"));
  const std::size_t point_index = number.find_first_of(".,");
  return point_index == std::string_view::npos ? 0 : number.size() - point_index - 1;
}

bool loses_digits(std::string_view number) {
  number = trim_whitespace(number);
  const std::size_t fraction_digit_count = count_fraction_digits(number);
  const std::size_t exponent_index = number.find_first_of("eE");
  if (exponent_index != std::string_view::npos) {
    // Programs write an exponent with a sign or after a fraction, so 12E3 may be an identifier.
    return fraction_digit_count == 0 &&
           number.find_first_of("+-", exponent_index) == std::string_view::npos;
  }
  if (fraction_digit_count > 1 && number.ends_with('0')) return true;
  number.remove_prefix(std::min(number.find_first_of("123456789"), number.size()));
  const auto digit_count =
      std::ranges::count_if(number, [](char byte) { return byte >= '0' && byte <= '9'; });
  return fraction_digit_count > 0 && digit_count > std::numeric_limits<double>::max_digits10;
}

std::optional<std::string> convert_cell_to_json(std::string_view cell, CellType type) {
  if (type == CellType::text) return quote_json_string(cell);
  if (type == CellType::compound) return convert_compound_to_json(cell);
  if (type == CellType::timestamp) {
    const auto timestamp = normalize_timestamp(trim_whitespace(cell));
    return timestamp ? std::optional(quote_json_string(*timestamp)) : std::nullopt;
  }
  std::string text(trim_whitespace(cell));
  if (type == CellType::boolean) {
    if (text == "t" || to_lowercase(text) == "true") return "true";
    if (text == "f" || to_lowercase(text) == "false") return "false";
    return std::nullopt;
  }
  if (type == CellType::decimal_comma_number) {
    if (text.find('.') != std::string::npos)
      return std::nullopt;  // It may be a thousands separator.
    std::replace(text.begin(), text.end(), ',', '.');
  }
  return convert_number_to_json(std::move(text));
}

}  // namespace bitsieve::cli
