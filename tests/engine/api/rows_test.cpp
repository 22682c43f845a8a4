#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("random writes, compactions and reopens match a reference map") {
  for (const bool has_string_ids : {false, true}) {
    constexpr std::size_t dim = 7;
    constexpr std::size_t id_count = 600;
    const TemporaryDirectory directory;
    const OpenOptions options{.dim = dim, .write_buffer_bytes = 100'000};
    Database db = Database::open(directory / "db", options);
    std::mt19937_64 random(5);
    std::vector<Id> all_ids = make_id_range(0, id_count);
    for (std::size_t i = 0; has_string_ids && i < id_count; ++i)
      all_ids[i] = "é" + std::to_string(i);
    std::map<Id, Record> expected;

    for (int step = 0; step < 150; ++step) {
      const Vectors vectors = make_gaussian_vectors(1 + random() % 300, dim, random());
      Batch batch{.vectors = vectors.values};
      for (std::size_t row = 0; row < vectors.size(); ++row) {
        batch.ids.push_back(all_ids[random() % id_count]);
        batch.documents.push_back(row % 3 == 0 ? std::nullopt
                                               : std::optional(std::string(row, 'x')));
        batch.metadata.push_back(
            row % 2 == 0 ? std::nullopt : std::optional(R"({"n":)" + std::to_string(step) + "}"));
      }
      if (const auto action = random() % 12; action < 3) {
        std::size_t removed_count = 0;
        for (const Id& id : batch.ids) removed_count += expected.erase(id);
        CHECK(db.remove(batch.ids) == removed_count);
      } else if (action == 3) {
        db.close();
        db = Database::open(directory / "db", options);
      } else if (action == 4) {
        db.compact();
      } else {
        db.upsert(batch);
        for (std::size_t row = 0; row < vectors.size(); ++row) {
          expected[batch.ids[row]] = {batch.ids[row],
                                      {vectors[row].begin(), vectors[row].end()},
                                      batch.documents[row],
                                      batch.metadata[row]};
        }
      }
      std::map<Id, Record> stored;
      for (const auto& record : db.get(all_ids)) {
        if (record) stored[record->id] = *record;
      }
      REQUIRE(stored == expected);
      REQUIRE(db.size() == expected.size());
      if (expected.empty()) continue;
      const Record& first_record = expected.begin()->second;
      const Hits hits = db.search(first_record.vector, {.k = 1});
      CHECK(hits[0].id == first_record.id);
      CHECK(hits.document(0) == first_record.document);
    }
    CHECK(db.verify().rows == expected.size());
  }
}

TEST_CASE("Hits returns the row versions that matched, after an update and a close") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 2});
  const std::vector<float> vector{1, 2};
  db.upsert({{1}, vector, {"old"}, {R"({"v":1})"}});
  const Hits hits = db.search(vector);
  db.upsert({{1}, vector, {"new"}, {R"({"v":2})"}});
  db.compact();
  db.close();
  CHECK(hits.document(0) == "old");
  CHECK(hits.metadata(0) == R"({"v":1})");
}

TEST_CASE("upsert and get preserve extreme ids and documents larger than a block") {
  const TemporaryDirectory directory;
  const std::vector<Id> integers{0, -1, (std::int64_t{1} << 53) + 1,
                                 std::numeric_limits<std::int64_t>::max(),
                                 std::numeric_limits<std::int64_t>::min()};
  const std::vector<Id> strings{"0", "日本語", std::string(1000, 'k'), std::string("a\0b", 3), " "};
  for (const auto& ids : {integers, strings}) {
    const Path path = directory / std::to_string(ids[0].index());
    const Vectors vectors = make_gaussian_vectors(ids.size(), 3, 1);
    const std::string document(3 << 20, 'd');
    Database::open(path, {.dim = 3}).upsert({ids, vectors.values, {ids.size(), document}});
    const Database db = Database::open(path);
    for (std::size_t row = 0; row < ids.size(); ++row) {
      CHECK(db.search(vectors[row])[0].id == ids[row]);
      CHECK(db.get(ids)[row] ==
            Record{ids[row], {vectors[row].begin(), vectors[row].end()}, document});
    }
  }
}

TEST_CASE("search ranks vectors with huge and denormal values correctly") {
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    for (const std::vector<float>& scales :
         {std::vector{1e30F}, {1e-42F}, {1.0F, 1e30F, 1e-42F}, {1e-42F, 1e37F, 1.0F}}) {
      INFO(to_string(metric), " from ", scales[0], " of ", scales.size());
      const TemporaryDirectory directory;
      Database db = Database::open(directory / "db", {.dim = 8, .metric = metric});
      Vectors base = make_gaussian_vectors(330, 8, 1);
      for (std::size_t i = 0; i < base.values.size(); ++i)
        base.values[i] *= scales[i / 8 % scales.size()];
      const Vectors queries{8, {base.values.end() - 240, base.values.end()}};
      base.values.resize(2400);
      db.upsert({{0}, base[0]});
      add_rows(db, base);
      db.checkpoint();
      CHECK(compute_mean_recall(db, base, queries, {}) >= 0.97);
      CHECK(compute_mean_recall(db, base, queries, {.exact = true}) == 1);
    }
  }
}

TEST_CASE("upsert rejects a batch with an invalid row, and names the row and the cause") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 2});
  const auto capture_rejection = [&](const std::vector<Id>& ids, const std::vector<float>& vectors,
                                     std::optional<std::string> document = {},
                                     std::optional<std::string> metadata = {}) {
    return capture_error_text([&] {
      db.upsert({ids, vectors, {"fine", std::move(document)}, {"{}", std::move(metadata)}});
    });
  };
  const std::vector<float> valid_vectors{1, 2, 3, 4};
  const std::string prefix = "invalid_argument: row 1: ";
  CHECK(capture_rejection({1, 2}, {1, 2, 3, NAN}) == prefix + "the vector has NaN at position 1");
  CHECK(capture_rejection({1, 2}, {1, 2, -INFINITY, 4}) ==
        prefix + "the vector has infinity at position 0");
  CHECK(capture_rejection({1, 2}, {1, 2, 0, 0}) ==
        prefix + "the vector is all zeros, so its cosine similarity is undefined");
  CHECK(capture_rejection({1, 2}, {1, 2, 3, 4, 5, 6}) ==
        "invalid_argument: vectors: expected 4 values (2 ids, 2 dimensions), got 6");
  CHECK(capture_rejection({1, "b"}, valid_vectors) ==
        prefix + "this database has integer ids, not string ids");
  CHECK(capture_rejection({"a", ""}, valid_vectors) == prefix + "the id is empty");
  CHECK(capture_rejection({"a", "\xff"}, valid_vectors) == prefix + "the id is not valid UTF-8");
  CHECK(capture_rejection({"a", std::string(5000, 'x')}, valid_vectors) ==
        prefix + "the id has 5000 bytes; the limit is 4096");
  CHECK(capture_rejection({1, 2}, valid_vectors, "\xc3") ==
        prefix + "the document is not valid UTF-8");
  CHECK(capture_rejection({1, 2}, valid_vectors, {}, "[1]") ==
        prefix + "the metadata is not a JSON object");
  CHECK(capture_rejection({1, 2}, valid_vectors, {}, "{")
            .starts_with(prefix + "the metadata is not valid JSON"));
  CHECK(capture_rejection({1, 2}, valid_vectors, {},
                          R"({"a":)" + std::string(100, '[') + std::string(100, ']') + "}") ==
        prefix + "the metadata is nested more than 64 deep");
  CHECK(db.size() == 0);
  CHECK(capture_rejection({"a", "b"}, valid_vectors) == "no error");
  CHECK(capture_error_text([&] { db.search(valid_vectors); }) ==
        "invalid_argument: the query has 4 dimensions, but the database has 2");
}

TEST_CASE("open validates the path and the settings") {
  const TemporaryDirectory directory;
  const std::string path = directory / "db";
  const auto capture_rejection = [&](const OpenOptions& options) {
    return capture_error_text([&] { Database::open(path, options); });
  };
  CHECK(capture_rejection({}) ==
        "not_found: there is no database at " + path + "; set dim to create one");
  CHECK(capture_rejection({.dim = 0}) == "invalid_argument: dim must be from 1 to 16384, got 0");
  CHECK_FALSE(std::filesystem::exists(path));

  write_directory(path, {{"notes.txt", "mine"}});
  CHECK(capture_rejection({.dim = 2}) ==
        "invalid_argument: " + path + " is not a Bitsieve database: it contains notes.txt");
  CHECK(read_directory(path).size() == 1);

  write_directory(path, {});
  Database db = Database::open(path, {.dim = 2, .metric = Metric::l2, .model = "m"});
  CHECK(db.search(std::vector{1.0F, 2.0F}).empty());
  CHECK(capture_rejection({}).starts_with("locked: " + path));
  CHECK(
      capture_rejection({}).starts_with("locked: "));  // The failed open did not release the lock.
  db.close();
  CHECK(capture_error_text([&] { db.size(); }) == "invalid_argument: " + path + " is closed");
  const std::string prefix = "invalid_argument: " + path + " has ";
  CHECK(capture_rejection({.dim = 3}) == prefix + "dim 2, but was opened with dim 3");
  CHECK(capture_rejection({.metric = Metric::dot}) ==
        prefix + "metric l2, but was opened with metric dot");
  CHECK(capture_rejection({.model = "n"}) ==
        prefix + R"(model "m", but was opened with model "n")");
  CHECK(capture_error_text([&] { Database::open(path, {.readonly = true}).checkpoint(); }) ==
        "invalid_argument: " + path + " is open read-only");
}

}  // namespace
}  // namespace bitsieve::test
