#pragma once

#include <simdjson.h>

#include <optional>
#include <string>
#include <string_view>

#include "bitsieve/rows.hpp"
#include "engine/base/errors.hpp"
#include "engine/base/per_thread.hpp"

namespace bitsieve {

/// A parsed JSON object, or the error in its text. It is valid until this thread parses again.
class ParsedObject {
 public:
  explicit ParsedObject(std::string_view text) {
    // A parser keeps buffers of about 14 times its longest text, so a long text gets a temporary
    // parser.
    constexpr std::size_t max_shared_text_bytes = std::size_t{64} << 10;
    auto& parser = text.size() > max_shared_text_bytes
                       ? own_parser_.emplace()
                       : get_per_thread<simdjson::dom::parser, ParsedObject>();
    if (parser.max_depth() != max_json_depth + 1 &&
        parser.allocate(text.size(), max_json_depth + 1) != simdjson::SUCCESS) {
      throw std::bad_alloc();
    }
    error_ = parser.parse(text.data(), text.size()).get(object_);
    if (error_ == simdjson::MEMALLOC) throw std::bad_alloc();
  }
  ParsedObject(const ParsedObject&) = delete;
  ParsedObject& operator=(const ParsedObject&) = delete;

  simdjson::error_code get_error() const { return error_; }
  /// Requires that there is no error. The result refers to this object.
  simdjson::dom::object get_object() const& { return object_; }
  simdjson::dom::object get_object() && = delete;

 private:
  std::optional<simdjson::dom::parser> own_parser_;
  simdjson::dom::object object_;
  simdjson::error_code error_;
};

inline ParsedObject parse_json_object(std::string_view text) { return ParsedObject(text); }

/// Returns a description of `error` that follows the name of the text, such as "is not a JSON
/// object".
inline std::string describe_json_error(simdjson::error_code error) {
  if (error == simdjson::INCORRECT_TYPE) return "is not a JSON object";
  if (error == simdjson::DEPTH_ERROR)
    return format_text("is nested more than {} deep", max_json_depth);
  if (error == simdjson::NUMBER_ERROR)
    return "has a malformed number, or an integer beyond 64 bits";
  return format_text("is not valid JSON: {}", simdjson::error_message(error));
}

}  // namespace bitsieve
