#include "timestamp.hpp"

#include <algorithm>
#include <chrono>
#include <format>

namespace bitsieve::cli {
namespace {

namespace chrono = std::chrono;

constexpr std::size_t microsecond_digit_count = 6;
constexpr std::size_t nanosecond_digit_count = 9;

// Each `consume_` function removes what it parses from the start of `text`.

bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::size_t count_leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of("0123456789"), text.size());
}

/// Parses `prefix` and `digit_count` digits. On failure, `text` is unchanged.
std::optional<int> consume_integer(std::string_view& text, std::string_view prefix,
                                   std::size_t digit_count, int max_value) {
  std::string_view digits = text;
  if (!consume_prefix(digits, prefix) || count_leading_digits(digits) < digit_count)
    return std::nullopt;
  int value = 0;
  for (const char digit : digits.substr(0, digit_count)) value = 10 * value + (digit - '0');
  if (value > max_value) return std::nullopt;
  text = digits.substr(digit_count);
  return value;
}

std::optional<chrono::sys_days> consume_date(std::string_view& text) {
  const auto year = consume_integer(text, "", 4, 9999);
  const auto month = consume_integer(text, "-", 2, 12);
  const auto day = consume_integer(text, "-", 2, 31);
  if (!year || !month || !day) return std::nullopt;
  const chrono::year_month_day date = chrono::year(*year) / *month / *day;
  if (*year == 0 || !date.ok()) return std::nullopt;
  return date;
}

/// Parses +09, +0900, +09:00 or +09:18:59, or the same with a minus sign.
std::optional<chrono::seconds> consume_utc_offset(std::string_view& text) {
  const bool is_negative = text.starts_with('-');
  const auto hours = consume_integer(text, is_negative ? "-" : "+", 2, 23);
  if (!hours) return std::nullopt;
  chrono::seconds offset = chrono::hours(*hours);
  if (const auto minutes = consume_integer(text, text.starts_with(':') ? ":" : "", 2, 59)) {
    offset += chrono::minutes(*minutes);
    offset += chrono::seconds(consume_integer(text, ":", 2, 59).value_or(0));
  }
  return is_negative ? -offset : offset;
}

/// Parses an optional fraction of a second, and returns it with its decimal point, in the stored
/// form. A fraction that is finer than a nanosecond is not consumed.
std::string consume_fraction(std::string_view& text) {
  const std::size_t digit_count = text.starts_with('.') ? count_leading_digits(text.substr(1)) : 0;
  if (digit_count == 0 || digit_count > nanosecond_digit_count) return "";
  std::string fraction(text.substr(0, 1 + digit_count));
  text.remove_prefix(fraction.size());
  const std::size_t significant_count = fraction.find_last_not_of('0');
  if (significant_count == 0) return "";
  const bool has_nanoseconds = significant_count > microsecond_digit_count;
  fraction.resize(1 + (has_nanoseconds ? nanosecond_digit_count : microsecond_digit_count), '0');
  return fraction;
}

}  // namespace

std::optional<std::string> normalize_timestamp(std::string_view text) {
  const auto date = consume_date(text);
  if (!date) return std::nullopt;
  if (text.empty()) return std::format("{:%F}", *date);

  const auto hours = consume_integer(text, text.starts_with('T') ? "T" : " ", 2, 23);
  const auto minutes = consume_integer(text, ":", 2, 59);
  if (!hours || !minutes) return std::nullopt;
  const auto seconds = consume_integer(text, ":", 2, 59);
  const std::string fraction = seconds ? consume_fraction(text) : "";
  const auto offset = consume_prefix(text, "Z") ? chrono::seconds(0) : consume_utc_offset(text);
  if (!text.empty()) return std::nullopt;

  const chrono::sys_seconds time = *date + chrono::hours(*hours) + chrono::minutes(*minutes) +
                                   chrono::seconds(seconds.value_or(0)) -
                                   offset.value_or(chrono::seconds(0));
  const chrono::year year = chrono::year_month_day(chrono::floor<chrono::days>(time)).year();
  if (year < chrono::year(1) || year > chrono::year(9999)) return std::nullopt;
  return std::format("{:%FT%T}{}{}", time, fraction, offset ? "+00:00" : "");
}

}  // namespace bitsieve::cli
