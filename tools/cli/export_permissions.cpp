#include "export_permissions.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace bitsieve::cli {

mode_t get_mode_limit(const std::filesystem::path& source, gid_t group_id) {
  constexpr mode_t owner_bits = S_IRUSR | S_IWUSR;
  struct stat status{};
  // With an ACL, the group bits are its mask and do not describe the group.
  if (::stat(source.c_str(), &status) != 0 ||
      ::getxattr(source.c_str(), "system.posix_acl_access", nullptr, 0) > 0) {
    return owner_bits;
  }
  const auto get_access = [&](int shift) -> mode_t {
    const mode_t bits = status.st_mode >> shift;
    const bool is_unsearchable = S_ISDIR(status.st_mode) && (bits & S_IXOTH) == 0;
    return is_unsearchable ? 0 : bits & (S_IROTH | S_IWOTH);
  };
  mode_t group_access = get_access(3);
  mode_t other_access = get_access(0);
  // If the groups differ, any user may be in the group of one file and not of the other, so only
  // the access that both the group and other users have is safe.
  if (status.st_gid != group_id) group_access = other_access = group_access & other_access;
  return owner_bits | group_access << 3 | other_access;
}

mode_t get_database_mode_limit(const std::filesystem::path& database, gid_t group_id) {
  return get_mode_limit(database, group_id) & get_mode_limit(database / "manifest", group_id);
}

gid_t predict_group_id(const std::filesystem::path& path) {
  struct stat directory{};
  const bool inherits_group =
      ::stat((path.parent_path() / ".").c_str(), &directory) == 0 && (directory.st_mode & S_ISGID);
  return inherits_group ? directory.st_gid : ::getegid();
}

}  // namespace bitsieve::cli
