#include <doctest/doctest.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <set>
#include <thread>

#include "engine/api/handle.hpp"
#include "tests/support/data.hpp"
#include "tests/support/simulated_disk.hpp"

namespace bitsieve::test {
namespace {

using Outcome = SimulatedDisk::Outcome;
using Operation = SimulatedDisk::Operation;

constexpr std::size_t dim = 8;
constexpr std::size_t batch_rows = 40;

/// Replaces all rows of `group` in one batch, and stores `version` as their documents.
void write_group(Database& db, std::size_t group, std::size_t version) {
  const Vectors vectors = make_gaussian_vectors(batch_rows, dim, version);
  db.upsert({make_id_range(group * batch_rows, batch_rows),
             vectors.values,
             {batch_rows, std::to_string(version)}});
}

/// Returns the version of each group, and checks that all its rows have the same one.
std::map<std::size_t, std::size_t> read_groups(const Database& db, const SearchOptions& options) {
  const Hits hits = db.search(make_gaussian_vectors(1, dim, 0).values, options);
  std::map<std::size_t, std::size_t> versions;
  std::set<Id> distinct_ids;
  for (std::size_t rank = 0; rank < hits.size(); ++rank) {
    const std::size_t version = std::stoul(std::string(hits.document(rank).value_or("")));
    const std::size_t group = std::get<std::int64_t>(hits[rank].id) / batch_rows;
    if (versions.emplace(group, version).first->second != version) FAIL("half a batch is visible");
    distinct_ids.insert(hits[rank].id);
  }
  CHECK(distinct_ids.size() == hits.size());
  if (hits.size() < options.k) CHECK(hits.size() == versions.size() * batch_rows);
  return versions;
}

TEST_CASE("searches and backups see atomic, current batches during writes and compactions") {
  constexpr std::size_t group_count = 16;
  const TemporaryDirectory directory;
  Database db =
      Database::open(directory / "db", {.dim = dim, .threads = 2, .write_buffer_bytes = 200'000});
  const Database reader = Database::open(directory / "db", {.readonly = true});
  std::array<std::atomic<std::size_t>, group_count> acknowledged_versions{};
  std::atomic<int> active_writer_count = 2;

  const auto run_writer = [&](std::size_t parity) {
    for (std::size_t version = 1; version <= 200; ++version) {
      const std::size_t group = (2 * version + parity) % group_count;
      write_group(db, group, version);
      acknowledged_versions[group] = version;
      if (version % 70 == 0) db.compact();
    }
    --active_writer_count;
  };
  const auto check_reads_are_current =
      [&](const std::function<std::map<std::size_t, std::size_t>()>& read) {
        while (active_writer_count > 0) {
          const std::vector<std::size_t> min_versions(acknowledged_versions.begin(),
                                                      acknowledged_versions.end());
          auto versions = read();
          for (std::size_t group = 0; group < group_count; ++group)
            CHECK(versions[group] >= min_versions[group]);
        }
      };
  const auto run_searches = [&](const Database* handle) {
    check_reads_are_current([&] {
      read_groups(*handle, {.k = 50, .ef = 50});
      return read_groups(*handle, {.k = 10'000});
    });
  };
  const auto run_backups = [&] {
    check_reads_are_current([&] {
      std::filesystem::remove_all(directory / "copy");
      db.backup(directory / "copy");
      const Database copy = Database::open(directory / "copy", {.readonly = true});
      copy.verify();
      return read_groups(copy, {.k = 10'000});
    });
  };
  std::array tasks{std::async(std::launch::async, run_writer, 0),
                   std::async(std::launch::async, run_writer, 1),
                   std::async(std::launch::async, run_searches, &db),
                   std::async(std::launch::async, run_searches, &reader),
                   std::async(std::launch::async, run_searches, &reader),
                   std::async(std::launch::async, run_backups)};
  for (auto& task : tasks) task.get();
  CHECK(reader.verify().rows == group_count * batch_rows);
  CHECK(db.stats().slots < 400 * batch_rows / 2);  // Row ids were reused.
}

TEST_CASE("search does not wait for a disk operation of a writer") {
  const TemporaryDirectory directory;
  SimulatedDisk disk(directory / "disk", {}, 1);
  Database db(
      std::make_unique<Handle>(directory / "disk/db", OpenOptions{.dim = dim}, Environment{disk}));
  write_group(db, 0, 1);
  std::size_t search_count = 0;
  // Each disk operation waits for a search, so a search that waited for the disk would deadlock.
  disk.on_operation = [&](const Operation&) {
    CHECK(
        std::async(std::launch::async, [&] { return read_groups(db, {.ef = 20}); }).get().size() ==
        1);
    ++search_count;
    return Outcome::succeed;
  };
  write_group(db, 0, 2);
  db.checkpoint();
  write_group(db, 0, 3);
  db.compact();
  disk.on_operation = [](const Operation&) { return Outcome::succeed; };
  CHECK(search_count > 50);
}

TEST_CASE("concurrent upserts share a sync, and a rejected one does not affect the others") {
  constexpr std::size_t thread_count = 8;
  constexpr std::size_t writes_per_thread = 20;
  const TemporaryDirectory directory;
  SimulatedDisk disk(directory / "disk", {}, 1);
  std::atomic<std::size_t> sync_count = 0;
  disk.on_operation = [&](const Operation& operation) {
    if (operation.type == Operation::Type::sync) {
      ++sync_count;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return Outcome::succeed;
  };
  Database db(
      std::make_unique<Handle>(directory / "disk/db", OpenOptions{.dim = dim}, Environment{disk}));
  const Vectors vectors = make_gaussian_vectors(1, dim, 1);
  std::vector<std::future<void>> tasks;
  for (std::size_t thread = 0; thread < thread_count; ++thread) {
    tasks.push_back(std::async(std::launch::async, [&, thread] {
      for (std::size_t i = 0; i < writes_per_thread; ++i) {
        db.upsert({make_id_range(thread * writes_per_thread + i, 1), vectors.values});
        if (thread == 0)
          CHECK(capture_error_text([&] { db.upsert({{"text"}, vectors.values}); }) != "no error");
      }
    }));
  }
  for (auto& task : tasks) task.get();
  CHECK(db.size() == thread_count * writes_per_thread);
  CHECK(sync_count < thread_count * writes_per_thread / 2);
}

TEST_CASE("linking one row at a time starts none of the linking threads") {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const TemporaryDirectory directory;
  const auto initial_thread_count = count_threads();
  Database db = Database::open(directory / "db", {.dim = dim, .threads = 32});
  for (std::size_t row = 0; row < 10; ++row) {
    db.upsert({make_id_range(row, 1), make_gaussian_vectors(1, dim, row).values});
    db.checkpoint();
  }
  CHECK(count_threads() - initial_thread_count < 8);  // Each background task has one thread.
}

TEST_CASE("close waits for running calls and rejects later ones") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = dim});
  write_group(db, 0, 1);
  auto search_result = std::async(std::launch::async, [&] {
    return capture_error_text([&] {
      for (;;) read_groups(db, {});
    });
  });
  db.close();
  CHECK(search_result.get().ends_with("is closed"));
}

}  // namespace
}  // namespace bitsieve::test
