#include <doctest/doctest.h>

#include <future>

#include "engine/base/errors.hpp"
#include "engine/base/fair_mutex.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/base/thread_pool.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("ThreadPool::for_each runs each item once, also after an earlier loop threw") {
  ThreadPool pool(3);
  CHECK_THROWS(pool.for_each(100, [](std::size_t item, std::size_t) {
    if (item == 50) throw std::runtime_error("item 50");
  }));
  std::vector<int> call_counts(1000);
  pool.for_each(call_counts.size(), [&](std::size_t item, std::size_t) { ++call_counts[item]; });
  CHECK(call_counts == std::vector(1000, 1));
}

TEST_CASE("a cancelled wait for a FairMutex does not block later waiters") {
  FairMutex mutex;
  mutex.lock();
  std::async(std::launch::async, [&] {
    const Monitor monitor([](const Progress&) { return false; }, {});
    CHECK_THROWS_AS(mutex.lock_cancellably(), CancelledError);
  }).get();
  auto later_waiter =
      std::async(std::launch::async, [&] { return std::unique_lock(mutex).owns_lock(); });
  mutex.unlock();
  CHECK(later_waiter.get());
}

}  // namespace
}  // namespace bitsieve::test
