#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "engine/query/query_progress.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

/// Returns a Monitor that receives every progress report.
Monitor make_monitor(Monitor::Callback callback) {
  return Monitor(std::move(callback), std::chrono::milliseconds(0), Monitor::Coverage::all_calls);
}

struct LongQueryFixture {
  static constexpr std::size_t row_count = 10'000;

  LongQueryFixture() : db(open_deterministic(directory / "db", {.dim = 16})) {
    add_rows(db, base);
    db.checkpoint();
    const auto add_search = [&](const char* name, const SearchOptions& options) {
      calls[name] = [this, options] { return db.search(base[0], options); };
    };
    add_search("exact scan", {.exact = true});
    add_search("code scan", {.scan = true});
    add_search("graph search with a large ef", {.ef = 9000});
    add_search("diversity", {.k = 20, .ef = 80, .diversity = 0.5});
    add_search("group_by", {.k = 500, .group_by = "absent"});
    calls["range"] = [this] { return db.search_range(base[0], 0); };
    calls["batch of one"] = [this] { return db.search_batch(base[0], {.exact = true})[0]; };
  }

  TemporaryDirectory directory;
  Vectors base = make_gaussian_vectors(row_count, 16, 1);
  Database db;
  std::map<std::string, std::function<Hits()>> calls;
};

LongQueryFixture& get_long_query_fixture() {
  static LongQueryFixture fixture;
  return fixture;
}

bool have_equal_hits(const Hits& a, const Hits& b) {
  return std::ranges::equal(
      a, b, [](const Hit& x, const Hit& y) { return x.id == y.id && x.score == y.score; });
}

TEST_CASE("a Monitor cancels a single query in progress, and the next query is unaffected") {
  for (const auto& [name, call] : get_long_query_fixture().calls) {
    INFO(name);
    const Hits expected = call();
    {
      int report_count = 0;
      const Monitor monitor = make_monitor([&](const Progress&) { return ++report_count < 3; });
      CHECK(capture_error_text([&] { call(); }).starts_with("cancelled"));
    }
    CHECK(have_equal_hits(call(), expected));
  }
}

TEST_CASE("a Monitor's callback may search while a query is in progress on its thread") {
  const auto& fixture = get_long_query_fixture();
  const auto search_other = [&] {
    return fixture.db.search(fixture.base[1], {.k = 3, .scan = true});
  };
  const Hits expected_other = search_other();
  for (const auto& [name, call] : fixture.calls) {
    INFO(name);
    const Hits expected = call();
    int report_count = 0;
    const Monitor monitor = make_monitor([&](const Progress& progress) {
      ++report_count;
      return progress.phase == "searching" && have_equal_hits(search_other(), expected_other);
    });
    CHECK(have_equal_hits(call(), expected));
    CHECK(report_count >= 3);
  }
}

TEST_CASE("evaluate reports progress from within its queries") {
  const auto& fixture = get_long_query_fixture();
  std::map<std::string, int> report_counts;
  const Monitor monitor = make_monitor(
      [&](const Progress& progress) { return ++report_counts[std::string(progress.phase)] > 0; });
  fixture.db.evaluate({.queries = fixture.base[5], .search = {.exact = true}});
  CHECK(report_counts["searching"] > 3);
  CHECK(report_counts["measuring"] > 3);
}

TEST_CASE("run_tasks reports while only a worker is busy, and cancels that worker's task") {
  ThreadPool pool(2);
  std::atomic<bool> has_worker_started{false};
  std::atomic<bool> has_timed_out{false};
  const Monitor monitor = make_monitor([](const Progress& progress) { return progress.done == 0; });
  QueryProgress progress("testing", 2);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  const auto run_task = [&](std::size_t, std::size_t worker) {
    if (worker == 0) return has_worker_started.wait(false);
    has_worker_started = true;
    has_worker_started.notify_all();
    while (std::chrono::steady_clock::now() < deadline) {
      QueryProgress::poll();
      std::this_thread::yield();
    }
    has_timed_out = true;
  };
  CHECK(capture_error_text([&] {
          progress.run_tasks(pool, 2, 1, run_task);
        }).starts_with("cancelled"));
  CHECK(!has_timed_out);
}

TEST_CASE("run_tasks runs each task once, and rethrows the first exception") {
  ThreadPool pool(3);
  QueryProgress progress("testing", 0);
  for (const std::size_t task_count : {0, 1, 2, 500}) {
    std::vector<int> run_counts(task_count);
    progress.run_tasks(pool, task_count, 1, [&](std::size_t i, std::size_t) { ++run_counts[i]; });
    CHECK(run_counts == std::vector(task_count, 1));
  }
  const auto fail_once = [](std::size_t task, std::size_t) {
    if (task == 70) throw Error(ErrorCode::corruption, "task 70");
  };
  CHECK(capture_error_text([&] { progress.run_tasks(pool, 500, 1, fail_once); }) ==
        "corruption: task 70");
}

TEST_CASE("sort_cancellably sorts a large range, and polls") {
  const Vectors values = make_gaussian_vectors(300'000, 1, 1);
  std::vector<float> sorted_values = values.values;
  sort_cancellably(sorted_values);
  CHECK(std::ranges::is_sorted(sorted_values));
  const Monitor monitor = make_monitor([](const Progress&) { return false; });
  const QueryProgress progress("testing", 0);
  CHECK(capture_error_text([&] { sort_cancellably(sorted_values); }).starts_with("cancelled"));
}

}  // namespace
}  // namespace bitsieve::test
