#include <doctest/doctest.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "engine/store/rescore_cache.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

std::vector<std::pair<Id, double>> list_ids_and_scores(const Hits& hits) {
  std::vector<std::pair<Id, double>> pairs;
  for (const Hit& hit : hits) pairs.emplace_back(hit.id, hit.score);
  return pairs;
}

TEST_CASE("rescore_memory_bytes does not change search results across upserts and compactions") {
  for (const std::size_t budget : {std::size_t{30'000}, whole_tier}) {
    const TemporaryDirectory directory;
    const Vectors queries = make_embedding_vectors(20, 32, 99);
    Database db = Database::open(directory / "db", {.dim = 32, .rescore_memory_bytes = budget});
    const Database uncached_reader = Database::open(directory / "db", {.readonly = true});
    const Database reader =
        Database::open(directory / "db", {.readonly = true, .rescore_memory_bytes = budget});
    for (std::uint64_t round = 0; round < 6; ++round) {
      add_rows(db, make_embedding_vectors(500, 32, round), round * 100);
      if (round % 2 == 1) db.compact();
      for (const Database* handle : {&std::as_const(db), &reader}) {
        const auto results = handle->search_batch(queries.values, {.recall = 0.9999, .threads = 2});
        for (std::size_t i = 0; i < queries.size(); ++i) {
          REQUIRE(list_ids_and_scores(results[i]) ==
                  list_ids_and_scores(uncached_reader.search(queries[i], {.exact = true})));
        }
      }
    }
    const std::size_t cache_bytes =
        reader.stats().memory_bytes - uncached_reader.stats().memory_bytes;
    CHECK(cache_bytes > 25'000);
    CHECK(cache_bytes <= std::min(budget, uncached_reader.stats().tier_bytes.rescore));
  }
}

TEST_CASE("RescoreCache retains frequently read rows during a scan of other rows") {
  RescoreCache cache(200 * 100, 80);
  std::array<std::byte, 80> stored{};
  std::array<std::byte, 80> output{};
  for (std::uint64_t step = 0; step < 20'000; ++step) {
    const std::uint64_t key = step % 2 == 0 ? 1 + step / 2 % 50 : 1000 + step;
    stored.fill(static_cast<std::byte>(key));
    cache.read(key, stored.data(), output.data());
    REQUIRE(output == stored);
  }
  int retained_count = 0;
  for (std::uint64_t key = 1; key <= 50; ++key) retained_count += cache.contains(key) ? 1 : 0;
  CHECK(retained_count >= 48);
}

TEST_CASE("RescoreCache allocates memory as rows are read, up to the budget") {
  constexpr std::size_t row_bytes = 80;
  constexpr std::size_t row_count = 20'000;
  for (const std::size_t budget : {std::size_t{500'000}, std::size_t{1} << 40}) {
    RescoreCache cache(budget, row_bytes);
    CHECK(cache.get_memory_bytes() < 50'000);
    std::array<std::uint64_t, row_bytes / 8> stored{};
    std::array<std::uint64_t, row_bytes / 8> copy{};
    std::size_t hit_count = 0;
    for (std::size_t step = 0; step < 2 * row_count; ++step) {
      const std::uint64_t key = step % row_count;
      const bool is_hit = cache.contains(key);
      hit_count += is_hit ? 1 : 0;
      stored.fill(is_hit ? ~key : key);  // A cache hit must not read `stored`.
      cache.read(key, reinterpret_cast<const std::byte*>(stored.data()),
                 reinterpret_cast<std::byte*>(copy.data()));
      REQUIRE(std::ranges::count(copy, key) == std::ssize(copy));
    }
    if (budget > 2 * row_count * row_bytes) CHECK(hit_count == row_count);
    CHECK(cache.get_memory_bytes() >= std::min(budget * 9 / 10, row_count * row_bytes));
    CHECK(cache.get_memory_bytes() <= std::min(budget, 2 * row_count * row_bytes));
  }
}

TEST_CASE("open accepts the largest rescore_memory_bytes") {
  const TemporaryDirectory directory;
  const Vectors base = make_embedding_vectors(100, 8, 1);
  Database db =
      Database::open(directory / "db", {.dim = 8, .rescore_memory_bytes = std::size_t{1} << 40});
  add_rows(db, base);
  CHECK(db.search(base[7])[0].id == Id(7));
  CHECK(db.stats().memory_bytes < 10'000'000);
}

TEST_CASE("the result cache hits only for an identical search on unchanged rows") {
  const TemporaryDirectory directory;
  const Vectors base = make_embedding_vectors(300, 16, 1);
  Database db = open_deterministic(directory / "db", {.dim = 16, .result_cache_bytes = 4000});
  add_rows(db, base);
  const Database reader =
      Database::open(directory / "db", {.readonly = true, .result_cache_bytes = 4000});
  const auto is_cache_hit = [&](std::size_t row, const SearchOptions& options = {}) {
    return db.search(base[row], options).stats().plan == Plan::cache;
  };
  CHECK(!is_cache_hit(0));
  CHECK(is_cache_hit(0));
  CHECK(!is_cache_hit(0, {.k = 3}));
  CHECK(!is_cache_hit(0, {.where = R"({"a":1})"}));
  CHECK(!is_cache_hit(0, {.group_by = ""}));
  for (std::size_t row = 1; row < 20; ++row) CHECK(!is_cache_hit(row));
  CHECK(is_cache_hit(19));
  CHECK(!is_cache_hit(0));  // The budget holds only a few results.

  for (const Database* handle : {&std::as_const(db), &reader}) {
    for (const std::string document : {"first", "second"}) {
      db.upsert({{0}, base[0], {document}});
      CHECK(handle->search(base[0]).document(0) == document);
      const Hits repeated_hits = handle->search(base[0]);
      CHECK(repeated_hits.stats().plan == Plan::cache);
      CHECK(repeated_hits.document(0) == document);
    }
    db.remove(make_id_range(0, 1));
    CHECK(handle->search(base[0])[0].id != Id(0));
  }
}

TEST_CASE("a Monitor can cancel each long-running call without data loss") {
  const TemporaryDirectory directory;
  const Vectors base = make_embedding_vectors(4200, 8, 1);
  Database db = Database::open(directory / "db", {.dim = 8, .threads = 1});
  add_rows(db, base);
  db.checkpoint();
  db.remove(make_id_range(0, 50));
  const std::vector<std::function<void()>> calls{
      [&] { db.compact(); },
      [&] { db.tune(base.get_rows(0, 50)); },
      [&] { db.search_batch(base.values); },
      [&] { db.duplicates(0.9); },
      [&] { db.evaluate(); },
      [&] { db.sweep({.sample_rows = 100}); },
      [&] { db.verify(); },
      [&] { db.backup(directory / "copy"); },
      [&] { db.rebuild(); },
  };
  for (const auto& call : calls) {
    const auto caller_thread_id = std::this_thread::get_id();
    const Monitor monitor(
        [&](const Progress&) { return std::this_thread::get_id() != caller_thread_id; },
        std::chrono::milliseconds(0));
    CHECK(capture_error_text(call) == "cancelled: the call was cancelled");
  }
  CHECK(read_directory(directory / "copy").empty());
  CHECK(db.verify().rows == 4150);
}

}  // namespace
}  // namespace bitsieve::test
