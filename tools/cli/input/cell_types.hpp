#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bitsieve::cli {

/// The type of a table column. One cell does not determine it: 1984 may be a title, and 10115 a
/// postal code.
enum class CellType : std::uint8_t {
  unknown,
  number,
  /// A number with a decimal comma, as in semicolon-separated tables.
  decimal_comma_number,
  boolean,
  /// A list or a dictionary.
  compound,
  /// An ISO 8601 date or timestamp. It is stored as text, by `normalize_timestamp`.
  timestamp,
  text,
};

/// Whether `cell` is blank or a null marker such as NULL or N/A. A text column keeps such a marker
/// as text.
bool is_missing(std::string_view cell);

/// Whether a user may expect `cell` to be a number, as with "$1,234.50", "inf" or "007".
bool resembles_number(std::string_view cell);

/// Returns the narrowest type that holds both the values of `column_type` and `cell`.
CellType widen_cell_type(CellType column_type, std::string_view cell, char separator);

/// Whether `cell` is `t` or `f`: a boolean as PostgreSQL writes it, or else a letter.
bool is_boolean_letter(std::string_view cell);

/// The count of digits after the decimal point or comma.
std::size_t count_fraction_digits(std::string_view number);

/// Whether converting the text `number` to a number loses some of its characters, as with 1.10,
/// 12E3 or 20 decimal places.
bool loses_digits(std::string_view number);

/// Returns `cell` as a JSON value, or nullopt if it is not of `type`.
std::optional<std::string> convert_cell_to_json(std::string_view cell, CellType type);

}  // namespace bitsieve::cli
