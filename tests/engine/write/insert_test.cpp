#include <doctest/doctest.h>

#include <limits>
#include <set>
#include <thread>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("insert_rows never replaces a row that another thread upserts") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 2, .durability = Durability::process});
  const std::vector<float> vectors{1, 2, 3, 4};
  std::vector<Id> upserted_ids;
  std::vector<Id> inserted_ids;
  {
    const std::jthread inserter([&] {
      for (int i = 0; i < 300; ++i) {
        for (const Id& id : db.insert_rows({.vectors = vectors})) inserted_ids.push_back(id);
      }
    });
    for (int i = 0; i < 300; ++i) {
      upserted_ids.emplace_back(db.get_settings().next_id.value() + 1);
      db.upsert({{upserted_ids.back()}, std::span(vectors).first(2), {"explicit"}});
    }
  }
  CHECK(std::set(inserted_ids.begin(), inserted_ids.end()).size() == 600);
  for (const auto& record : db.get(upserted_ids)) CHECK(record.value().document == "explicit");
}

TEST_CASE("insert_rows allocates UUIDs in a database of string ids") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  const std::vector<float> vectors{1, 2};
  db.upsert({{"a", "b"}, vectors});
  const auto ids = db.insert_rows({.vectors = vectors, .documents = {"first", "second"}});
  const auto& uuid = std::get<std::string>(ids.at(1));
  CHECK(uuid.size() == 36);
  CHECK(uuid[14] == '4');
  CHECK(db.size() == 4);
  CHECK(db.get(ids)[1].value().document == "second");
}

TEST_CASE("insert_rows rejects a batch for which too few ids are left") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  constexpr std::int64_t max_id = std::numeric_limits<std::int64_t>::max();
  const std::vector<float> vectors{1, 2};
  db.upsert({{0, max_id - 1}, vectors});
  CHECK(capture_error_text([&] {
          db.insert_rows({.vectors = vectors});
        }).contains("cannot allocate 2 ids"));
  CHECK(db.insert_rows({.vectors = std::span(vectors).first(1)}) == std::vector<Id>{max_id});
}

TEST_CASE("validate_batch throws the errors of upsert and writes nothing") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  const std::vector<float> valid_vector{1};
  const std::vector<float> zero_vector{0};
  db.upsert({{1}, valid_vector});
  db.validate_batch({{2}, valid_vector});
  for (const Batch& batch :
       {Batch{{"text"}, valid_vector}, Batch{{2}, zero_vector},
        Batch{{2}, valid_vector, {}, {"[]"}}, Batch{{2}, valid_vector, {}, {}, valid_vector}}) {
    const std::string error = capture_error_text([&] { db.validate_batch(batch); });
    CHECK(error.starts_with("invalid_argument"));
    CHECK(error == capture_error_text([&] { db.upsert(batch); }));
  }
  CHECK(db.size() == 1);
}

TEST_CASE("vectors of a model that a migration replaced are rejected, also after a rebuild") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(20, 4, 1);
  Database db = Database::open(directory / "db", {.dim = 4});
  add_rows(db, vectors);
  const Database reader = Database::open(directory / "db", {.readonly = true});
  const std::uint64_t old_model = db.get_settings().model_version;
  db.rebuild();
  CHECK(reader.search(vectors[0], {.expected_model = old_model}).size() == 10);
  CHECK(reader.search(vectors[0]).size() == 10);

  Migration migration = db.migrate({.dim = 4});
  migration.put(migration.pending(20), vectors.values);
  migration.commit();
  db.rebuild();
  const auto is_rejected = [](const std::function<void()>& call) {
    return capture_error_text(call).contains("old model");
  };
  CHECK(is_rejected([&] { reader.search(vectors[0]); }));
  CHECK(is_rejected([&] { reader.search_range(vectors[0], 0); }));
  CHECK(is_rejected([&] { reader.evaluate({.queries = vectors.values}); }));
  CHECK(is_rejected([&] { db.search(vectors[0], {.expected_model = old_model}); }));
  CHECK(is_rejected([&] { db.upsert({{99}, vectors[0]}, {old_model}); }));
  CHECK(db.search(vectors[0]).size() == 10);
  CHECK(reader.similar(0).size() == 10);
  CHECK(reader.search(vectors[0], {.expected_model = db.get_settings().model_version}).size() ==
        10);
}

}  // namespace
}  // namespace bitsieve::test
