#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "bitsieve/export.h"

namespace bitsieve {

enum class ErrorCode {
  invalid_argument,     ///< The call was rejected and changed nothing.
  not_found,            ///< The database or row does not exist.
  locked,               ///< Another handle has the database open for writing.
  corruption,           ///< A file is corrupt or missing. The message names it.
  io_error,             ///< A read, write or sync failed in the operating system.
  unsupported_version,  ///< A file was written by a newer Bitsieve.
  cancelled,            ///< The caller stopped the operation.
  stale_handle,         ///< The database was deleted, moved or replaced since the handle opened it.
  internal_error,       ///< An invariant of the engine does not hold. This is a bug in Bitsieve.
};

/// The only exception type that Bitsieve throws.
class BITSIEVE_API Error : public std::runtime_error {
 public:
  /// `parameter_names` are the option fields that `message` mentions.
  Error(ErrorCode code, const std::string& message, std::vector<std::string> parameter_names = {})
      : std::runtime_error(message),
        code_(code),
        parameter_names_(std::make_shared<std::vector<std::string>>(std::move(parameter_names))) {}

  /// An `invalid_argument` error for one row of a batch. The message is "row N: " and `reason`.
  Error(std::size_t row, const std::string& reason)
      : Error(ErrorCode::invalid_argument, "row " + std::to_string(row) + ": " + reason) {
    row_ = row;
    reason_offset_ = std::to_string(row).size() + std::string_view("row : ").size();
  }

  ErrorCode code() const noexcept { return code_; }
  /// The zero-based index of the batch row that caused the error, if one row did.
  std::optional<std::size_t> row() const noexcept { return row_; }
  /// Returns the message without its "row N: " prefix, for a caller that numbers rows differently.
  const char* get_reason() const noexcept { return what() + reason_offset_; }
  /// Returns the names of the option fields that the message mentions, such as "index_dim".
  std::span<const std::string> get_parameter_names() const noexcept { return *parameter_names_; }

 private:
  ErrorCode code_;
  std::optional<std::size_t> row_;
  std::size_t reason_offset_ = 0;
  /// Shared, so that copying the exception cannot throw.
  std::shared_ptr<const std::vector<std::string>> parameter_names_;
};

}  // namespace bitsieve
