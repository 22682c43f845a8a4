#include "engine/io/cpu_limit.hpp"

#include <sched.h>

#include <algorithm>
#include <sstream>
#include <thread>

#include "engine/io/descriptor.hpp"

namespace bitsieve {

std::optional<std::size_t> read_cpu_quota(std::string_view membership,
                                          const std::filesystem::path& mount) {
  std::optional<std::size_t> min_quota;
  std::istringstream lines{std::string(membership)};
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && !("," + controllers + ",").contains(",cpu,")) continue;
    // A container may mount its own group as the root, so the search includes the root.
    for (auto relative_group = std::filesystem::path(group).relative_path();;
         relative_group = relative_group.parent_path()) {
      const auto directory = mount / controllers / relative_group;
      std::istringstream limit(is_version_2
                                   ? read_kernel_file(directory / "cpu.max")
                                   : read_kernel_file(directory / "cpu.cfs_quota_us") +
                                         read_kernel_file(directory / "cpu.cfs_period_us"));
      // An unlimited quota is "max" or -1.
      if (long long quota_us = 0, period_us = 0;
          limit >> quota_us >> period_us && quota_us > 0 && period_us > 0) {
        const auto cpu_count = static_cast<std::size_t>((quota_us - 1) / period_us + 1);
        min_quota = std::min(cpu_count, min_quota.value_or(cpu_count));
      }
      if (relative_group.empty()) break;
    }
  }
  return min_quota;
}

std::size_t count_usable_cpus() {
  cpu_set_t affinity_mask;
  const std::size_t cpu_count = ::sched_getaffinity(0, sizeof affinity_mask, &affinity_mask) == 0
                                    ? CPU_COUNT(&affinity_mask)
                                    : std::max(1U, std::thread::hardware_concurrency());
  const auto quota = read_cpu_quota(read_kernel_file("/proc/self/cgroup"), "/sys/fs/cgroup");
  return std::min(cpu_count, quota.value_or(cpu_count));
}

}  // namespace bitsieve
