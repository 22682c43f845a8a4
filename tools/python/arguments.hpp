#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bitsieve/database.hpp"

/// Converts Python objects to the engine's types. A failed conversion throws `invalid_argument`.
namespace bitsieve::python {

namespace nb = nanobind;

/// A float32 view of a Python object. A C-contiguous float32 array is borrowed, not copied.
class FloatArray {
 public:
  /// `axis_count` is 1 for a query, and 2 for rows. `item_name` names one vector in error messages.
  /// Without `dim`, the engine checks the dimension.
  FloatArray(nb::handle source, int axis_count, std::optional<std::size_t> dim,
             const char* item_name);
  FloatArray(const FloatArray&) = delete;
  FloatArray& operator=(const FloatArray&) = delete;
  ~FloatArray() { PyBuffer_Release(&view_); }

  std::span<const float> get_values() const { return values_; }
  /// Requires an array with two axes.
  std::size_t get_row_count() const { return static_cast<std::size_t>(view_.shape[0]); }
  /// Throws unless the array has `expected_count` rows, one for each id.
  void check_row_count(std::size_t expected_count, const char* plural_name) const;

 private:
  template <typename Number>
  std::optional<std::span<const Number>> borrow_buffer(nb::handle source, int axis_count,
                                                       std::optional<std::size_t> dim);
  bool convert_to_float32(nb::handle source);

  Py_buffer view_{};
  std::vector<float> converted_values_;
  std::span<const float> values_;
};

/// A `FloatArray` or None. An empty array is rejected, because the engine reads an empty span as an
/// omitted argument.
class OptionalFloatArray {
 public:
  OptionalFloatArray(nb::handle source, int axis_count, std::optional<std::size_t> dim,
                     const char* item_name);

  std::span<const float> get_values() const {
    return floats_ ? floats_->get_values() : std::span<const float>();
  }

 private:
  std::optional<FloatArray> floats_;
};

/// Returns `nullopt` if `source` is neither a signed 64-bit integer nor valid text.
std::optional<Id> try_to_id(nb::handle source);
std::vector<Id> to_ids(const nb::list& source);
std::vector<std::optional<std::string>> to_texts(const nb::list& source, const char* item_name);

std::size_t to_count(nb::handle source, const char* name);
/// Like `to_count`, which requires at least 1, but also accepts 0.
std::size_t to_size(nb::handle source, const char* name);
double to_number(nb::handle source, const char* name);
bool to_bool(nb::handle source, const char* name);
std::string to_text(nb::handle source, const char* name);
/// `source` must be the result of `os.fsencode`.
std::filesystem::path to_path(nb::handle source, const char* name = "path");

/// Converts the name of an enumerator with `parse`.
template <auto parse>
auto to_enum(nb::handle source, const char* name) {
  return parse(to_text(source, name));
}

template <typename Convert>
auto convert_optional(Convert convert, nb::handle source, const char* name) {
  return source.is_none() ? std::nullopt : std::optional(convert(source, name));
}

/// Sets `field` to the converted `arguments[name]`. None keeps the engine's default.
template <typename Field, typename Convert>
void read_option(Field& field, Convert convert, const nb::dict& arguments, const char* name) {
  if (const nb::object argument = arguments[name]; !argument.is_none())
    field = convert(argument, name);
}

/// Reads the options that `open`, `rebuild` and `plan` have in common.
template <typename Options>
void read_layout_options(Options& options, const nb::dict& arguments) {
  read_option(options.index_dim, to_count, arguments, "index_dim");
  read_option(options.rescore, to_enum<parse_rescore>, arguments, "rescore");
  read_option(options.originals, to_enum<parse_originals>, arguments, "originals");
  read_option(options.degree, to_count, arguments, "degree");
}

}  // namespace bitsieve::python
