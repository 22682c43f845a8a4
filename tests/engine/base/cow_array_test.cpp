#include <doctest/doctest.h>

#include <map>
#include <random>

#include "engine/base/cow_array.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("CowArray::edit on a copy leaves earlier copies unchanged") {
  std::mt19937_64 random(2);
  std::vector<CowArray<std::uint64_t>> arrays(1);
  std::vector<std::map<std::size_t, std::uint64_t>> models(1);
  for (int version = 0; version < 30; ++version) {
    arrays.push_back(arrays.back());
    models.push_back(models.back());
    for (int edit = 0; edit < 20; ++edit) {
      const std::size_t index = random() % 300 * 997;
      arrays.back().edit(index) = models.back()[index] = random();
    }
  }
  for (std::size_t version = 0; version < arrays.size(); ++version) {
    for (const auto& [index, final_value] : models.back())
      CHECK(arrays[version][index] == models[version][index]);
  }
}

}  // namespace
}  // namespace bitsieve::test
