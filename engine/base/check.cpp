#include "engine/base/check.hpp"

#include "engine/base/errors.hpp"

namespace bitsieve {

void throw_failed_check(const char* condition, std::source_location location) {
  throw_error(ErrorCode::internal_error, "internal check failed at {}:{}: {}",
              std::filesystem::path(location.file_name()).filename().string(), location.line(),
              condition);
}

}  // namespace bitsieve
