#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace bitsieve::cli {

/// Returns the ISO 8601 date or timestamp `text` in the form that the Python package stores:
/// 2024-05-01, or 2024-05-01T10:00:00 with 6 or 9 decimals if they are not zero. A timestamp with a
/// UTC offset is converted to UTC and followed by +00:00.
///
/// Returns nullopt for any other `text`, and for a result outside the years 1 to 9999.
std::optional<std::string> normalize_timestamp(std::string_view text);

}  // namespace bitsieve::cli
