#include "arguments.hpp"

#include <nanobind/stl/optional.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "gil.hpp"

namespace bitsieve::python {
namespace {

std::string format_value(nb::handle value) {
  constexpr std::size_t max_length = 60;
  const nb::object ascii = nb::steal(run_python([&] { return PyObject_ASCII(value.ptr()); }));
  if (!ascii.is_valid()) throw nb::python_error();
  const std::string text = nb::str(ascii).c_str();
  return text.size() > max_length ? text.substr(0, max_length) + "..." : text;
}

[[noreturn]] void throw_invalid_value(const char* name, const char* expected, nb::handle value) {
  throw Error(ErrorCode::invalid_argument,
              std::string(name) + " must be " + expected + ", got " + format_value(value));
}

std::optional<std::int64_t> try_to_integer(nb::handle source) {
  if (PyBool_Check(source.ptr()) != 0) return std::nullopt;
  const std::int64_t value = PyLong_AsLongLong(source.ptr());
  if (value != -1 || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  return std::nullopt;
}

std::optional<std::string> try_to_text(nb::handle source) {
  if (PyUnicode_Check(source.ptr()) == 0) return std::nullopt;
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(source.ptr(), &size))
    return std::string(text, size);
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

template <typename Number>
std::optional<std::span<const Number>> FloatArray::borrow_buffer(nb::handle source, int axis_count,
                                                                 std::optional<std::size_t> dim) {
  if (PyObject_GetBuffer(source.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::string_view format = std::is_same_v<Number, float> ? "f" : "d";
  if (view_.format == format && view_.ndim == axis_count &&
      (!dim || static_cast<std::size_t>(view_.shape[axis_count - 1]) == *dim) &&
      reinterpret_cast<std::uintptr_t>(view_.buf) % alignof(Number) == 0) {
    return std::span(static_cast<const Number*>(view_.buf),
                     static_cast<std::size_t>(view_.len) / sizeof(Number));
  }
  PyBuffer_Release(&view_);
  return std::nullopt;
}

/// Converts a float64 array or a list of floats, and returns false for any other type. Both are
/// common as queries, and NumPy takes many microseconds to convert them.
bool FloatArray::convert_to_float32(nb::handle source) {
  if (PyList_CheckExact(source.ptr())) {
    converted_values_.resize(nb::len(source));
    for (std::size_t i = 0; i < converted_values_.size(); ++i) {
      PyObject* const item = PyList_GET_ITEM(source.ptr(), i);
      if (!PyFloat_CheckExact(item)) return false;
      converted_values_[i] = static_cast<float>(PyFloat_AS_DOUBLE(item));
    }
    return true;
  }
  const auto doubles = borrow_buffer<double>(source, 1, std::nullopt);
  if (doubles) converted_values_.assign(doubles->begin(), doubles->end());
  return doubles.has_value();
}

FloatArray::FloatArray(nb::handle source, int axis_count, std::optional<std::size_t> dim,
                       const char* item_name) {
  auto values = borrow_buffer<float>(source, axis_count, dim);
  if (!values && axis_count == 1 && !dim && convert_to_float32(source)) values = converted_values_;
  if (!values) {
    const auto module = run_python([] { return nb::module_::import_("bitsieve._convert"); });
    const nb::object convert = module.attr("as_floats");
    values = borrow_buffer<float>(
        run_python([&] { return convert(source, axis_count, dim, item_name); }), axis_count, dim);
  }
  if (!values) throw_invalid_value(item_name, "numbers", source);
  values_ = *values;
}

void FloatArray::check_row_count(std::size_t expected_count, const char* plural_name) const {
  if (get_row_count() == expected_count) return;
  throw Error(ErrorCode::invalid_argument, "there are " + std::to_string(expected_count) +
                                               " ids but " + std::to_string(get_row_count()) + " " +
                                               plural_name);
}

OptionalFloatArray::OptionalFloatArray(nb::handle source, int axis_count,
                                       std::optional<std::size_t> dim, const char* item_name) {
  if (!source.is_none() &&
      floats_.emplace(source, axis_count, dim, item_name).get_values().empty()) {
    throw Error(ErrorCode::invalid_argument,
                std::string("the ") + item_name + " array is empty: pass None to omit it");
  }
}

std::optional<Id> try_to_id(nb::handle source) {
  if (auto text = try_to_text(source)) return std::move(*text);
  if (const auto number = try_to_integer(source)) return *number;
  return std::nullopt;
}

std::vector<Id> to_ids(const nb::list& source) {
  std::vector<Id> ids;
  ids.reserve(source.size());
  for (const nb::handle item : source) {
    auto id = try_to_id(item);
    if (!id) {
      throw Error(ids.size(), "the id must be a signed 64-bit integer or valid text, got " +
                                  format_value(item));
    }
    ids.push_back(std::move(*id));
  }
  return ids;
}

std::vector<std::optional<std::string>> to_texts(const nb::list& source, const char* item_name) {
  std::vector<std::optional<std::string>> texts;
  texts.reserve(source.size());
  for (const nb::handle item : source) {
    if (!texts.emplace_back(try_to_text(item)) && !item.is_none()) {
      throw Error(texts.size() - 1, std::string("the ") + item_name +
                                        " must be valid text or None, got " + format_value(item));
    }
  }
  return texts;
}

std::size_t to_count(nb::handle source, const char* name) {
  const auto value = try_to_integer(source);
  if (!value || *value < 1)
    throw_invalid_value(name, "an integer of at least 1, below 2^63", source);
  return static_cast<std::size_t>(*value);
}

std::size_t to_size(nb::handle source, const char* name) {
  const auto value = try_to_integer(source);
  if (!value || *value < 0)
    throw_invalid_value(name, "an integer of at least 0, below 2^63", source);
  return static_cast<std::size_t>(*value);
}

double to_number(nb::handle source, const char* name) {
  double value = 0;
  if (!nb::try_cast(source, value)) throw_invalid_value(name, "a number", source);
  return value;
}

bool to_bool(nb::handle source, const char* name) {
  const int truth_value = PyObject_IsTrue(source.ptr());
  if (truth_value >= 0) return truth_value != 0;
  PyErr_Clear();
  throw_invalid_value(name, "True or False", source);
}

std::string to_text(nb::handle source, const char* name) {
  auto text = try_to_text(source);
  if (!text) throw_invalid_value(name, "valid text", source);
  return std::move(*text);
}

std::filesystem::path to_path(nb::handle source, const char* name) {
  const auto bytes = nb::cast<nb::bytes>(source);
  const std::string_view path(bytes.c_str(), bytes.size());
  if (path.find('\0') != std::string_view::npos)
    throw_invalid_value(name, "free of null bytes", source);
  return path;
}

}  // namespace bitsieve::python
