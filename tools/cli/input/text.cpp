#include "text.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "bitsieve/rows.hpp"

namespace bitsieve::cli {
namespace {

bool is_space(char character) {
  return character == ' ' || (character >= '\t' && character <= '\r');
}

bool skip_spaces(std::string_view& text) {
  const std::size_t initial_size = text.size();
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  return text.size() < initial_size;
}

bool skip_character(std::string_view& text, char character) {
  const bool is_match = text.starts_with(character);
  text.remove_prefix(is_match ? 1 : 0);
  return is_match;
}

bool take_number(std::string_view& text, double& number) {
  if (skip_character(text, '+') && text.starts_with('-')) return false;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return false;
  text.remove_prefix(end - text.data());
  return true;
}

/// Also accepts "np.float32(0.5)", which is how NumPy 2 prints the elements of a list.
bool take_element(std::string_view& text, double& number) {
  if (take_number(text, number)) return true;
  if (!text.starts_with("np.")) return false;
  text.remove_prefix(std::min(text.size(), text.find('(')));
  return skip_character(text, '(') && take_number(text, number) && skip_character(text, ')');
}

std::string_view strip_brackets(std::string_view text) {
  const std::size_t bracket_index = std::string_view("[{(").find(text.empty() ? ' ' : text.front());
  if (bracket_index == std::string_view::npos) return text;
  if (text.back() != "]})"[bracket_index])
    throw RowError("the vector does not end in {}", "]})"[bracket_index]);
  return trim_whitespace(text.substr(1, text.size() - 2));
}

}  // namespace

std::string_view trim_whitespace(std::string_view text) {
  skip_spaces(text);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string to_lowercase(std::string_view text) {
  std::string result(text);
  for (char& character : result) character += character >= 'A' && character <= 'Z' ? 'a' - 'A' : 0;
  return result;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? std::optional(number) : std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  double number = 0;
  return take_number(text, number) && text.empty() ? std::optional(number) : std::nullopt;
}

void parse_vector(std::string_view text, std::vector<float>& vector) {
  text = strip_brackets(trim_whitespace(text));
  vector.clear();
  // Separators must be all commas or all spaces, or "0,5 0,25" would parse as four numbers.
  bool is_comma_separated = false;
  while (!text.empty()) {
    const std::string_view element = text;
    double number = 0;
    const bool is_number = take_element(text, number);
    const bool has_space = skip_spaces(text);
    const bool has_comma = skip_character(text, ',');
    skip_spaces(text);
    if (vector.empty()) is_comma_separated = has_comma;
    if (!is_number ||
        (text.empty() ? has_comma : has_comma != is_comma_separated || !(has_comma || has_space))) {
      if (element.starts_with("...")) {
        throw RowError("NumPy truncated the vector with \"...\": write it with .tolist()");
      }
      throw RowError("the vector has no number at position {}: {}", vector.size(),
                     quote_excerpt(element, 20));
    }
    if (vector.size() == max_dim) throw RowError("the vector has more than {} dimensions", max_dim);
    vector.push_back(static_cast<float>(number));
  }
}

std::string quote_json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string quote_excerpt(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return quote_json_string(text);
  while (max_bytes > 0 && (text[max_bytes] & 0xC0) == 0x80) --max_bytes;
  return quote_json_string(text.substr(0, max_bytes)) + "...";
}

}  // namespace bitsieve::cli
