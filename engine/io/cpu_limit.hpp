#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>

namespace bitsieve {

/// Returns the number of CPUs that the process's affinity mask and cgroup quota allow, at least 1.
std::size_t count_usable_cpus();

/// Returns the smallest CPU quota, rounded up to whole CPUs, of a process's cgroups and their
/// ancestors. `membership` is the text of /proc/self/cgroup, and `mount` is /sys/fs/cgroup.
std::optional<std::size_t> read_cpu_quota(std::string_view membership,
                                          const std::filesystem::path& mount);

}  // namespace bitsieve
