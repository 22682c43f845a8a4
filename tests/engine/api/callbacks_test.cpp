#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "engine/base/progress_phase.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("only a Monitor that covers all calls can cancel an upsert") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 4});
  const Vectors vectors = make_gaussian_vectors(600, 4, 1);
  const auto cancel = [](const Progress&) { return false; };
  {
    const Monitor monitor(cancel, {}, Monitor::Coverage::all_calls);
    CHECK_THROWS_AS(db.upsert({make_id_range(0, 600), vectors.values}), CancelledError);
  }
  CHECK(db.size() == 0);
  const Monitor monitor(cancel, {});
  db.upsert({make_id_range(0, 600), vectors.values});
  CHECK(db.size() == 600);
}

TEST_CASE("a callback can destroy the Database of the call that it interrupts") {
  const TemporaryDirectory directory;
  std::optional<Database> db = Database::open(directory / "db", {.dim = 4});
  const Vectors vectors = make_gaussian_vectors(100, 4, 1);
  add_rows(db.value(), vectors);
  {
    const Monitor monitor(
        [&](const Progress&) {
          db.reset();
          return true;
        },
        {});
    CHECK(db.value().search_batch(vectors.values, {.threads = 1}).size() == 100);
  }
  CHECK(Database::open(directory / "db").size() == 100);
}

TEST_CASE("an Error that a callback throws reaches the caller, and is not an engine failure") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", {.dim = 4});
  add_rows(db, make_gaussian_vectors(600, 4, 1));
  db.close();
  const Monitor monitor(
      [](const Progress&) -> bool { throw Error(ErrorCode::not_found, "from the callback"); }, {});
  CHECK(capture_error_text([&] { Database::repair(directory / "db", directory / "copy"); }) ==
        "not_found: from the callback");
}

TEST_CASE("a Monitor cancels a close that waits for another thread, whose call completes it") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 4});
  const Vectors vectors = make_gaussian_vectors(100, 4, 1);
  add_rows(db, vectors);
  std::atomic<bool> is_searching{false};
  std::atomic<bool> may_finish{false};
  std::jthread searcher([&] {
    const Monitor monitor(
        [&](const Progress&) {
          is_searching = true;
          is_searching.notify_all();
          may_finish.wait(false);
          return true;
        },
        {});
    CHECK(db.search_batch(vectors.values, {.threads = 1}).size() == 100);
  });
  is_searching.wait(false);
  {
    const Monitor monitor([](const Progress&) { return false; }, {}, Monitor::Coverage::all_calls);
    CHECK_THROWS_AS(db.close(), CancelledError);
  }
  may_finish = true;
  may_finish.notify_all();
  searcher.join();
  CHECK(Database::open(directory / "db").size() == 100);
}

}  // namespace
}  // namespace bitsieve::test
