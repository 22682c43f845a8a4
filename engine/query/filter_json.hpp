#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "engine/base/errors.hpp"
#include "engine/inverted/terms.hpp"

namespace bitsieve {

/// The path from a filter's root to a value, such as `where.$or[1].year`. It is a linked list of
/// stack objects, formatted only for an error, so a step takes constant time whatever the keys.
class JsonPath {
 public:
  JsonPath() = default;
  /// `parent` must outlive the path.
  JsonPath(const JsonPath& parent, std::string_view key) : parent_(&parent), step_(key) {}
  JsonPath(const JsonPath& parent, std::size_t index) : parent_(&parent), step_(index) {}

  bool is_root() const { return parent_ == nullptr; }

  /// Throws `invalid_argument` with the formatted message, prefixed by this path.
  template <typename... Args>
  [[noreturn]] void throw_error(std::format_string<const Args&...> format,
                                const Args&... args) const {
    throw_invalid_argument("{}: {}", format_path(), format_text(format, args...));
  }

 private:
  /// A long path is truncated.
  std::string format_path() const;

  const JsonPath* parent_ = nullptr;
  std::variant<std::string_view, std::size_t> step_;
};

enum class JsonType : std::uint8_t { null, boolean, number, string, array, object };

struct JsonValue {
  std::string_view get_type_name() const;

  JsonType type = JsonType::null;
  /// Set for a member of an object.
  std::string_view key{};
  Scalar scalar{};
  /// An array's elements, or an object's members, sorted by key. If a key repeats in the text, its
  /// last value counts.
  std::vector<JsonValue> children{};
};

/// The syntax tree of a filter. Unlike in metadata, an integer beyond 64 bits is read as a double.
class FilterJson {
 public:
  /// Throws `invalid_argument` unless `text` is a JSON object within the limits on a filter.
  explicit FilterJson(std::string_view text);
  ~FilterJson();

  const JsonValue& get_root() const { return root_; }

 private:
  class Parser;

  /// Owns the strings of the tree.
  std::unique_ptr<Parser> parser_;
  JsonValue root_;
};

}  // namespace bitsieve
