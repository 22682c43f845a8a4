#pragma once

#include <cerrno>
#include <exception>
#include <filesystem>
#include <format>
#include <string>

#include "bitsieve/error.hpp"

namespace bitsieve {

/// `std::vformat`, compiled once instead of in every file that formats text.
std::string format_arguments(std::string_view format, std::format_args arguments);

/// The same as `std::format`.
template <typename... Args>
std::string format_text(std::format_string<const Args&...> format, const Args&... args) {
  return format_arguments(format.get(), std::make_format_args(args...));
}

template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_error(ErrorCode code,
                                                        std::format_string<const Args&...> format,
                                                        const Args&... args) {
  throw Error(code, format_text(format, args...));
}

template <typename... Args>
[[noreturn]] void throw_invalid_argument(std::format_string<const Args&...> format,
                                         const Args&... args) {
  throw_error(ErrorCode::invalid_argument, format, args...);
}

/// Throws `invalid_argument` with a message that mentions the option fields `parameter_names`.
template <typename... Args>
[[noreturn, gnu::cold]] void throw_invalid_parameter(std::vector<std::string> parameter_names,
                                                     std::format_string<const Args&...> format,
                                                     const Args&... args) {
  throw Error(ErrorCode::invalid_argument, format_text(format, args...),
              std::move(parameter_names));
}

/// Throws `corruption`, with a message that starts "`file` is damaged: ".
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_corruption(
    const std::filesystem::path& file, std::format_string<const Args&...> format,
    const Args&... args) {
  throw Error(ErrorCode::corruption,
              file.string() + " is damaged: " + format_text(format, args...));
}

/// Throws `not_found` for ENOENT, and otherwise `io_error`: "cannot `action` `path`: cause".
[[noreturn]] void throw_system_error(const char* action, const std::filesystem::path& path,
                                     int error = errno);

/// Returns whether `exception` is an `Error` with this code.
inline bool has_code(const std::exception& exception, ErrorCode code) {
  const auto* const error = dynamic_cast<const Error*>(&exception);
  return error != nullptr && error->code() == code;
}

/// Returns the `what()` of a non-null `exception`.
inline std::string get_message(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "unknown exception";
  }
}

}  // namespace bitsieve
