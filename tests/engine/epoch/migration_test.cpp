#include <doctest/doctest.h>

#include <set>
#include <utility>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t fixture_row_count = 400;

/// A database with two simulated models, of 12 and 20 dimensions. Each document is the index of its
/// vector in `source_vectors` and `target_vectors`.
struct MigrationFixture {
  MigrationFixture() {
    for (std::size_t row = 0; row < fixture_row_count; ++row) upsert_row(row, row);
  }

  static Id make_id(std::size_t row) { return "id" + std::to_string(row); }

  void upsert_row(std::size_t row, std::size_t vector_index, bool has_next_vector = false) {
    db.upsert({{make_id(row)},
               source_vectors[vector_index],
               {std::to_string(vector_index)},
               {R"({"kept":true})"},
               has_next_vector ? target_vectors[vector_index] : std::span<float>()});
  }

  std::vector<float> embed_rows(const Pending& pending) const {
    Vectors vectors{target_vectors.dim};
    for (const auto& document : pending.documents)
      vectors.append(target_vectors[std::stoul(document.value_or(""))]);
    return vectors.values;
  }

  void put_pending_rows(Migration& migration) const {
    for (Pending pending; !(pending = migration.pending(64)).ids.empty();)
      migration.put(pending, embed_rows(pending));
  }

  Migration start_migration() { return db.migrate({.dim = 20, .model = "new"}); }

  TemporaryDirectory directory;
  Path path = directory / "db";
  Vectors source_vectors = make_embedding_vectors(fixture_row_count + 10, 12, 1);
  Vectors target_vectors = make_embedding_vectors(fixture_row_count + 10, 20, 1);
  Database db =
      Database::open(path, {.dim = 12, .durability = Durability::process, .model = "old"});
};

TEST_CASE("Migration::commit stores the new vector of the latest version of every row") {
  MigrationFixture fixture;
  const Database reader = Database::open(fixture.path, {.readonly = true});
  const Database old_model_reader =
      Database::open(fixture.path, {.readonly = true, .model = "old"});
  Migration migration = fixture.start_migration();
  CHECK(migration.remaining() == fixture_row_count);

  const Pending first_batch = migration.pending(10);
  const Pending second_batch = migration.pending(10);
  CHECK(first_batch.ids[0] == MigrationFixture::make_id(0));
  CHECK(second_batch.ids[0] == MigrationFixture::make_id(10));
  fixture.upsert_row(0, fixture_row_count);
  fixture.db.remove(std::vector{MigrationFixture::make_id(1)});
  CHECK(migration.put(first_batch, fixture.embed_rows(first_batch)) == 8);
  CHECK(migration.search(fixture.target_vectors[2], {.k = 50}).size() == 8);
  CHECK(migration.search(fixture.target_vectors[2]).document(0) == "2");
  CHECK(fixture.db.search(fixture.source_vectors[2]).document(0) == "2");

  fixture.upsert_row(2, fixture_row_count + 1);
  fixture.upsert_row(3, fixture_row_count + 2, true);
  fixture.upsert_row(fixture_row_count, fixture_row_count + 3, true);
  CHECK(migration.remaining() == fixture_row_count - 8);
  CHECK(migration.search(fixture.target_vectors[fixture_row_count + 2])[0].id ==
        MigrationFixture::make_id(3));
  CHECK(capture_error_text([&] { migration.commit(); }).ends_with("392 rows are pending"));
  CHECK(capture_error_text([&] { fixture.db.rebuild(); }).find("a migration is in progress") !=
        std::string::npos);

  fixture.db.close();
  CHECK(capture_error_text([&] { migration.remaining(); }).ends_with("is closed"));
  fixture.db = Database::open(fixture.path);
  CHECK(fixture.db.stats().unfinished.value_or(Unfinished{}).model == "new");
  fixture.upsert_row(4, fixture_row_count + 4);
  CHECK(capture_error_text([&] { fixture.db.migrate({.dim = 21}); }).find("dim 20") !=
        std::string::npos);
  migration = fixture.start_migration();
  CHECK(migration.remaining() == fixture_row_count - 7);
  fixture.put_pending_rows(migration);
  CHECK(migration.evaluate().overall.recall > 0.97);
  const double overlap = migration.overlap();
  CHECK((overlap > 0 && overlap < 0.9));
  migration.commit();

  CHECK(capture_error_text([&] { migration.abort(); }).ends_with("committed or aborted"));
  CHECK(capture_error_text([&] { old_model_reader.size(); }).find(R"(has model "new")") !=
        std::string::npos);
  for (const Database* db : {&std::as_const(fixture.db), &reader}) {
    CHECK(db->dim() == 20);
    CHECK(db->count(R"({"kept":true})") == fixture_row_count);
    CHECK(!db->contains(MigrationFixture::make_id(1)));
    for (const Record& record : db->scan().next(fixture_row_count)) {
      REQUIRE(std::ranges::equal(record.vector,
                                 fixture.target_vectors[std::stoul(record.document.value_or(""))]));
    }
    CHECK(db->get(std::vector{MigrationFixture::make_id(4)})[0].value_or(Record{}).document ==
          "404");
  }
  CHECK(fixture.db.verify().files == read_directory(fixture.path).size());
}

TEST_CASE("Database::repair preserves the model_version of a migrated database") {
  MigrationFixture fixture;
  Migration migration = fixture.start_migration();
  fixture.put_pending_rows(migration);
  migration.commit();
  fixture.db.close();
  Database::repair(fixture.path, fixture.directory / "copy");
  const Database copy = Database::open(fixture.directory / "copy");
  CHECK(copy.size() == fixture_row_count);
  CHECK(copy.get_settings().model_version == 1);
}

TEST_CASE("Migration::overlap is 1 if both epochs have the same vectors") {
  MigrationFixture fixture;
  fixture.target_vectors = fixture.source_vectors;
  Migration migration = fixture.db.migrate({.dim = 12});
  fixture.put_pending_rows(migration);
  CHECK(migration.overlap() == 1);
}

TEST_CASE("Migration::commit keeps the current epoch if the pending epoch is corrupt") {
  MigrationFixture fixture;
  fixture.db.upsert({{MigrationFixture::make_id(7)}, fixture.source_vectors[7], {"7 is precious"}});
  Migration migration = fixture.start_migration();
  fixture.put_pending_rows(migration);
  fixture.db.close();
  std::string segment = read_file(fixture.path / "segment-1-00000001");
  segment.at(segment.find("is precious")) = 'I';
  write_file(fixture.path / "segment-1-00000001", segment);
  fixture.db = Database::open(fixture.path);
  CHECK(capture_error_text([&] { fixture.start_migration().commit(); }).starts_with("corruption"));
  CHECK(fixture.db.search(fixture.source_vectors[7]).document(0) == "7 is precious");
}

TEST_CASE("Migration::abort restores the previous set of files") {
  MigrationFixture fixture;
  fixture.db.checkpoint();
  const auto files = read_directory(fixture.path);
  Migration migration = fixture.start_migration();
  fixture.put_pending_rows(migration);
  migration.abort();
  CHECK(read_directory(fixture.path) == files);
  CHECK(capture_error_text([&] {
          fixture.upsert_row(0, 0, true);
        }).ends_with("needs a migration in progress"));
  CHECK(fixture.start_migration().remaining() == fixture_row_count);
  CHECK(capture_error_text([&] { migration.pending(1); }).ends_with("committed or aborted"));
}

TEST_CASE("Migration::put and upsert reject a batch that contains an invalid new vector") {
  MigrationFixture fixture;
  Migration migration = fixture.start_migration();
  const Pending pending = migration.pending(3);
  fixture.target_vectors[1][7] = NAN;
  CHECK(capture_error_text([&] { migration.put(pending, fixture.embed_rows(pending)); }) ==
        "invalid_argument: row 1: the vector has NaN at position 7");
  CHECK(capture_error_text([&] {
          migration.put(pending, fixture.source_vectors.get_rows(0, 3));
        }).find("20 dimensions)") != std::string::npos);
  CHECK(capture_error_text([&] {
          fixture.upsert_row(fixture_row_count, 1, true);
        }).find("the next vector has NaN") != std::string::npos);
  CHECK(fixture.db.size() == fixture_row_count);
  CHECK(migration.remaining() == fixture_row_count);
}

TEST_CASE("compact removes a deleted row from the files of a migration") {
  MigrationFixture fixture;
  fixture.db.upsert({{MigrationFixture::make_id(7)}, fixture.source_vectors[7], {"7 is secret"}});
  Migration migration = fixture.start_migration();
  fixture.put_pending_rows(migration);
  fixture.db.close();
  fixture.db = Database::open(fixture.path);
  fixture.db.remove(std::vector{MigrationFixture::make_id(7)});
  fixture.db.compact();
  for (const auto& [name, bytes] : read_directory(fixture.path))
    CHECK(bytes.find("is secret") == std::string::npos);
  CHECK(fixture.start_migration().remaining() == 0);
}

}  // namespace
}  // namespace bitsieve::test
