#include <doctest/doctest.h>

#include "tests/crash/simulation.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("simulate detects the omission of any one sync") {
  // A `skipped_sync` that matches no sync disables most checks, so these runs list the syncs
  // quickly.
  std::set<std::string> syncs;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const SimulationResult result = simulate({.seed = seed, .skipped_sync = "none"});
    REQUIRE(result.failure == "");
    syncs.insert(result.syncs.begin(), result.syncs.end());
  }
  CHECK(syncs.size() == 22);

  for (const std::string& sync : syncs) {
    std::string failure;
    std::uint64_t seed = 0;
    while (failure.empty() && seed < 1000)
      failure = simulate({.seed = seed++, .skipped_sync = sync}).failure;
    MESSAGE("without the sync for ", sync, ", seed ", seed - 1, ": ", failure);
    CHECK(failure != "");
  }
}

}  // namespace
}  // namespace bitsieve::test
