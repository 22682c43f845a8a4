#include "engine/base/errors.hpp"

#include <system_error>

namespace bitsieve {

std::string format_arguments(std::string_view format, std::format_args arguments) {
  return std::vformat(format, arguments);
}

void throw_system_error(const char* action, const std::filesystem::path& path, int error) {
  throw_error(error == ENOENT ? ErrorCode::not_found : ErrorCode::io_error, "cannot {} {}: {}",
              action, path.string(), std::generic_category().message(error));
}

}  // namespace bitsieve
