#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "engine/evaluation/ground_truth.hpp"

/// Ground truth files in a cache directory. A file contains scores and row versions, but no ids:
/// only the database can map a version to its row, and only while that row exists.
namespace bitsieve {

/// Writes the file for `key` atomically, with mode 0600. A missing `directory` is created with mode
/// 0700. Every id in `ground_truth` must exist in `rows`.
void save_ground_truth(const GroundTruth& ground_truth, const RowTable& rows, std::uint64_t key,
                       const std::filesystem::path& directory);

/// Returns `nullopt` if the file for `key` is missing, unreadable or corrupt, or contains a version
/// that does not identify exactly one row of `rows`.
std::optional<GroundTruth> load_ground_truth(const RowTable& rows, std::size_t query_count,
                                             std::uint64_t key,
                                             const std::filesystem::path& directory);

}  // namespace bitsieve
