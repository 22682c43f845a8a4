#include <doctest/doctest.h>

#include "engine/io/cpu_limit.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

void write_control_file(const Path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  write_file(path, text);
}

TEST_CASE("read_cpu_quota returns the smallest quota of a cgroup and its ancestors") {
  const TemporaryDirectory mount;
  CHECK(read_cpu_quota("0::/a/b\n", mount.get_path()) == std::nullopt);
  write_control_file(mount / "a/b/cpu.max", "max 100000\n");
  CHECK(read_cpu_quota("0::/a/b\n", mount.get_path()) == std::nullopt);
  write_control_file(mount / "cpu.max", "800000 100000\n");
  CHECK(read_cpu_quota("0::/a/b\n", mount.get_path()) == 8U);
  write_control_file(mount / "a/cpu.max", "250000 100000\n");
  CHECK(read_cpu_quota("0::/a/b\n", mount.get_path()) == 3U);
}

TEST_CASE("read_cpu_quota reads the cpu controller of cgroup version 1") {
  const TemporaryDirectory mount;
  const std::string membership = "3:cpuset:/job\n2:cpu,cpuacct:/job\n";
  write_control_file(mount / "cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  write_control_file(mount / "cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  CHECK(read_cpu_quota(membership, mount.get_path()) == std::nullopt);
  write_control_file(mount / "cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  CHECK(read_cpu_quota(membership, mount.get_path()) == 1U);
}

}  // namespace
}  // namespace bitsieve::test
