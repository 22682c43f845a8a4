#include <doctest/doctest.h>

#include <filesystem>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

void overwrite_files(const Path& source, const Path& destination) {
  for (const auto& [name, contents] : read_directory(source))
    write_file(destination / name, contents);
}

TEST_CASE("a writer does not modify a newer copy that was restored over its files") {
  for (const bool has_checkpoint : {false, true}) {
    CAPTURE(has_checkpoint);
    const TemporaryDirectory directory;
    const Vectors vectors = make_gaussian_vectors(500, 4, 1);
    Database db = open_deterministic(directory / "db", {.dim = 4});
    db.upsert({make_id_range(0, 10), vectors.get_rows(0, 10)});
    db.backup(directory / "newer");
    Database newer = open_deterministic(directory / "newer");
    add_rows(newer, vectors);
    if (has_checkpoint) newer.checkpoint();
    overwrite_files(directory / "newer", directory / "db");

    const auto error = capture_error_text([&] { db.upsert({{1000}, vectors[0]}); });
    CHECK(error.starts_with("stale_handle"));
    db.close();
    CHECK(Database::open(directory / "db").size() == 500);
  }
}

TEST_CASE("closing does not read the texts of hits from a truncated log") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(1, 4, 1);
  Database db = open_deterministic(directory / "db", {.dim = 4});
  db.backup(directory / "older");
  db.upsert({{1}, vectors[0], {"text"}});
  const Hits hits = db.search(vectors[0]);
  overwrite_files(directory / "older", directory / "db");
  db.close();
  CHECK(
      capture_error_text([&] { static_cast<void>(hits.document(0)); }).starts_with("stale_handle"));
}

TEST_CASE("closing does not write to a log that was restored in place") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(2, 4, 1);
  Database db = open_deterministic(directory / "db", {.dim = 4, .durability = Durability::process});
  db.upsert({{0}, vectors[0]});
  db.backup(directory / "older");
  db.upsert({{1}, vectors[1]});
  overwrite_files(directory / "older", directory / "db");
  db.close();
  CHECK(Database::open(directory / "db").size() == 1);
}

TEST_CASE("a handle is stale once its symbolic link leads to another database") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(1, 4, 1);
  for (const char* name : {"first", "second"}) Database::open(directory / name, {.dim = 4}).close();
  const Path link = directory / "current";
  std::filesystem::create_directory_symlink("first", link);
  Database writer = Database::open(link);
  const Database reader = Database::open(link, {.readonly = true});
  writer.upsert({{1}, vectors[0]});
  CHECK(reader.size() == 1);

  std::filesystem::remove(link);
  std::filesystem::create_directory_symlink("second", link);
  CHECK(capture_error_text([&] { writer.upsert({{2}, vectors[0]}); }).starts_with("stale_handle"));
  CHECK(capture_error_text([&] { reader.size(); }).starts_with("stale_handle"));
  writer.close();
  CHECK(Database::open(directory / "first").size() == 1);
  CHECK(Database::open(link).size() == 0);
}

}  // namespace
}  // namespace bitsieve::test
