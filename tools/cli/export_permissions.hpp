#pragma once

#include <sys/types.h>

#include <filesystem>

namespace bitsieve::cli {

/// Returns the permission bits that a file of the group `group_id` may have without giving anyone
/// more access than `source` does. Returns only the owner's bits if `source` cannot be examined or
/// has an ACL.
mode_t get_mode_limit(const std::filesystem::path& source, gid_t group_id);

/// Returns the intersection of `get_mode_limit` for the directory `database` and its manifest.
mode_t get_database_mode_limit(const std::filesystem::path& database, gid_t group_id);

/// Returns the group that a file gets when it is created at `path`.
gid_t predict_group_id(const std::filesystem::path& path);

}  // namespace bitsieve::cli
