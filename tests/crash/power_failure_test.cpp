#include <doctest/doctest.h>

#include <cstdlib>

#include "tests/crash/simulation.hpp"

namespace bitsieve::test {
namespace {

std::size_t get_environment_number(const char* name, std::size_t default_value) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : default_value;
}

/// Runs seeds until `crash_points` are checked, and the member `event_count` of the results sums to
/// at least 2.
void run_simulations(std::size_t crash_points, SimulationSettings settings,
                     std::size_t SimulationResult::* event_count) {
  constexpr std::size_t max_extra_seed_count = 20;
  std::size_t checked_count = 0;
  std::size_t total_event_count = 0;
  std::size_t extra_seed_count = 0;
  for (settings.seed = get_environment_number("BITSIEVE_FIRST_SEED", 0);
       checked_count < crash_points ||
       (total_event_count < 2 && extra_seed_count++ < max_extra_seed_count);
       ++settings.seed) {
    const SimulationResult result = simulate(settings);
    INFO("seed ", settings.seed);
    REQUIRE(result.failure == "");
    checked_count += result.crash_points;
    total_event_count += result.*event_count;
  }
  CHECK(total_event_count >= 2);
  MESSAGE(checked_count, " crash points, none lost, with ", total_event_count, " events");
}

std::size_t get_crash_point_count() {
  return get_environment_number("BITSIEVE_CRASH_POINTS", 2000);
}

TEST_CASE(
    "recovery keeps batches atomic and durable across power failures, kills and disk faults") {
  run_simulations(get_crash_point_count(), {}, &SimulationResult::reordering_count);
}

TEST_CASE("recovery keeps batches atomic and durable with background maintenance") {
  run_simulations(get_crash_point_count() / 4, {.has_background_threads = true},
                  &SimulationResult::reordering_count);
}

TEST_CASE("recovery decodes every row while the indexes of centroids are reused") {
  run_simulations(get_crash_point_count() / 2, {.scenario = Scenario::changing_topics},
                  &SimulationResult::centroid_reuse_count);
}

TEST_CASE("recovery keeps every row during the migration from format 1") {
  run_simulations(get_crash_point_count() / 4, {.scenario = Scenario::format_1},
                  &SimulationResult::format_migration_count);
}

}  // namespace
}  // namespace bitsieve::test
