#include <doctest/doctest.h>

#include <numeric>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t dim = 24;

TEST_CASE("search keeps its recall after a range of rows is removed and inserted again") {
  constexpr std::size_t row_count = 3000;
  Vectors base = make_embedding_vectors(row_count, dim, 1);
  for (std::size_t row = 1000; row < 1100; ++row) base[row][0] += 200;  // A separate cluster.
  Vectors queries = make_embedding_vectors(30, dim, 2);
  for (std::size_t row = 0; row < 10; ++row) queries[row][0] += 200;

  // The first rows are the entry points of the graph.
  for (const auto& range : {std::pair{0, 1}, {0, 256}, {1000, 100}, {15, 2970}, {0, 3000}}) {
    const std::size_t first_id = range.first;
    const std::size_t count = range.second;
    INFO(count, " rows from ", first_id);
    const TemporaryDirectory directory;
    Database db = open_deterministic(directory / "db", {.dim = dim, .metric = Metric::l2});
    add_rows(db, base);
    db.checkpoint();
    CHECK(db.remove(make_id_range(first_id, count)) == count);
    const auto is_live = [&](std::size_t row) { return row < first_id || row >= first_id + count; };
    CHECK(compute_mean_recall(db, base, queries, {.ef = 100}, is_live) >= 0.95);
    db.checkpoint();
    CHECK(compute_mean_recall(db, base, queries, {.ef = 100}, is_live) >= 0.95);

    db.upsert({make_id_range(first_id, count), base.get_rows(first_id, count)});
    db.checkpoint();
    CHECK(compute_mean_recall(db, base, queries, {.ef = 100}) >= 0.98);
    CHECK(db.verify().unreachable_rows == 0);
  }
}

TEST_CASE(
    "recall, disk size and memory size stay near those of a new database after 100 update rounds") {
  constexpr std::size_t row_count = 6000;
  const TemporaryDirectory directory;
  const OpenOptions options{.dim = dim, .write_buffer_bytes = 256 << 10};
  Vectors base = make_embedding_vectors(row_count, dim, 1);
  Database updated_db = open_deterministic(directory / "churned", options);
  add_rows(updated_db, base);
  std::mt19937_64 random(3);
  for (std::size_t round = 0; round < 100; ++round) {
    const Vectors updates = make_embedding_vectors(row_count / 50, dim, 10 + round);
    Batch batch{.vectors = updates.values};
    for (std::size_t i = 0; i < updates.size(); ++i) {
      const std::size_t row = random() % row_count;
      batch.ids.emplace_back(static_cast<std::int64_t>(row));
      std::copy(updates[i].begin(), updates[i].end(), base[row].begin());
    }
    updated_db.upsert(batch);
    if (round % 4 == 0) {  // Simulates an application that restarts often.
      updated_db.close();
      updated_db = open_deterministic(directory / "churned", options);
    }
  }
  Database reference_db = open_deterministic(directory / "fresh", options);
  add_rows(reference_db, base);
  for (Database* db : {&updated_db, &reference_db}) db->checkpoint();

  const Vectors queries = make_embedding_vectors(300, dim, 2);
  CHECK(compute_mean_recall(updated_db, base, queries, {.ef = 40}) >=
        compute_mean_recall(reference_db, base, queries, {.ef = 40}) - 0.01);
  CHECK(updated_db.stats().disk_bytes < reference_db.stats().disk_bytes * 14 / 10);
  CHECK(updated_db.stats().memory_bytes < reference_db.stats().memory_bytes * 14 / 10);
}

TEST_CASE("repeated upserts of one row do not increase the codes that search scores") {
  const TemporaryDirectory directory;
  Database db =
      open_deterministic(directory / "db", {.dim = dim, .durability = Durability::process});
  const Vectors base = make_embedding_vectors(2000, dim, 1);
  add_rows(db, base);
  db.checkpoint();  // Both counts then include the scan of the nearest partitions.
  const auto count_scored_codes = [&] { return db.search(base[9], {.ef = 10}).stats().codes.rows; };
  const std::size_t initial_count = count_scored_codes();
  for (int update = 0; update < 250; ++update) db.upsert({{0}, base[0]});
  CHECK(count_scored_codes() < initial_count + 100);
}

TEST_CASE("compact leaves no byte of a deleted row in any file") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", {.dim = dim});
  const Vectors base = make_embedding_vectors(400, dim, 1);
  Batch batch{.vectors = base.values};
  for (std::size_t row = 0; row < base.size(); ++row) {
    const std::string tag = row == 7 ? "SECRET" : "plain" + std::to_string(row);
    batch.ids.emplace_back("id " + tag);
    batch.documents.emplace_back("document " + tag);
    batch.metadata.emplace_back(R"({"tag":")" + tag + R"("})");
  }
  const auto count_occurrences = [&] {
    const std::string vector(reinterpret_cast<const char*>(base[7].data()), dim * sizeof(float));
    int count = 0;
    for (const auto& [name, bytes] : read_directory(directory / "db")) {
      for (const std::string& pattern : {vector, std::string("SECRET")}) {
        count += bytes.find(pattern) != std::string::npos ? 1 : 0;
      }
    }
    return count;
  };
  db.upsert(batch);
  db.checkpoint();
  db.upsert(batch);  // Each row is now in a segment and in the log.
  CHECK(count_occurrences() == 4);
  db.remove(std::vector<Id>{"id SECRET"});
  db.compact();
  CHECK(count_occurrences() == 0);
  CHECK(db.size() == 399);
}

TEST_CASE("reopening to upsert one row writes few bytes and leaves few files") {
  const TemporaryDirectory directory;
  const Vectors base = make_embedding_vectors(5100, dim, 1);
  open_deterministic(directory / "db", {.dim = dim})
      .upsert({make_id_range(0, 5000), base.get_rows(0, 5000)});
  const auto initial_files = read_directory(directory / "db");
  for (std::size_t row = 5000; row < base.size(); ++row) {
    open_deterministic(directory / "db").upsert({make_id_range(row, 1), base[row]});
    if (row > 5000) continue;
    std::size_t written_bytes = 0;
    for (const auto& [name, bytes] : read_directory(directory / "db"))
      written_bytes += initial_files.contains(name) ? 0 : bytes.size();
    CHECK(written_bytes < 100'000);
  }
  CHECK(read_directory(directory / "db").size() < 30);
  CHECK(open_deterministic(directory / "db").verify().rows == base.size());
}

}  // namespace
}  // namespace bitsieve::test
