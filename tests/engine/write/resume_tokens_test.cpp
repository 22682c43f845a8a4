#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "engine/api/handle.hpp"
#include "tests/support/data.hpp"
#include "tests/support/simulated_disk.hpp"

namespace bitsieve::test {
namespace {

using TokenMap = std::map<std::string, std::string>;

TokenMap read_token_map(const Database& db) {
  const auto tokens = db.list_resume_tokens();
  CHECK(std::ranges::is_sorted(tokens, {}, &ResumeToken::key));
  TokenMap map;
  for (const auto& [key, value] : tokens) map[key] = value;
  return map;
}

WriteOptions make_token_options(std::string key, std::string value) {
  return {.resume_token = ResumeToken{std::move(key), std::move(value)}};
}

TEST_CASE("resume tokens match a reference map through every kind of maintenance") {
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  const Vectors vectors = make_gaussian_vectors(200, 8, 1);
  const OpenOptions options{.dim = 8, .durability = Durability::process};
  Database db = open_deterministic(path, options);
  const Database reader = Database::open(path, {.readonly = true});
  TokenMap expected;
  std::mt19937_64 random(1);
  for (std::size_t step = 0; step < 120; ++step) {
    CAPTURE(step);
    const std::string key = "key" + std::to_string(random() % 6);
    if (random() % 4 == 0) {
      db.remove_resume_token(key);
      expected.erase(key);
    } else {
      const std::size_t row_count = random() % 3;
      expected[key] = std::to_string(step);
      db.upsert({make_id_range(step, row_count), vectors.get_rows(step, row_count)},
                make_token_options(key, expected[key]));
    }
    const Path copy_path = directory / std::to_string(step);
    switch (step % 20) {
      case 3:
        db.checkpoint();
        break;
      case 6:
        db.compact();
        break;
      case 9:
        db.backup(copy_path);
        CHECK(read_token_map(Database::open(copy_path)) == expected);
        break;
      case 12:
        db.rebuild();
        break;
      case 15: {
        Migration migration = db.migrate({.dim = 8});
        const Pending pending = migration.pending(vectors.size());
        migration.put(pending, vectors.get_rows(0, pending.ids.size()));
        db.upsert({},
                  make_token_options("migration", expected["migration"] = std::to_string(step)));
        migration.commit();
        break;
      }
      case 18:
        db.close();
        Database::repair(path, copy_path);
        CHECK(read_token_map(Database::open(copy_path)) == expected);
        db = open_deterministic(path, options);
        break;
      default:
        break;
    }
    REQUIRE(read_token_map(db) == expected);
    REQUIRE(read_token_map(reader) == expected);
  }
}

TEST_CASE("a resume token matches the committed rows after a power failure at any operation") {
  const TemporaryDirectory directory;
  const Path root = directory / "disk";
  const Vectors vectors = make_gaussian_vectors(60, 8, 1);
  std::vector<std::pair<SimulatedDisk::Image, std::size_t>> crashes;
  {
    SimulatedDisk disk(root, {}, 1);
    Database db(
        std::make_shared<Handle>(root / "db", OpenOptions{.dim = 8}, Environment{disk, false}));
    std::size_t acknowledged_count = 0;
    disk.on_operation = [&](const auto&) {
      crashes.emplace_back(disk.make_power_failure_image(), acknowledged_count);
      return SimulatedDisk::Outcome::succeed;
    };
    while (acknowledged_count < vectors.size()) {
      db.insert_rows({.vectors = vectors.get_rows(acknowledged_count, 10)},
                     make_token_options("import", std::to_string(acknowledged_count + 10)));
      acknowledged_count += 10;
      if (acknowledged_count % 30 == 0) db.checkpoint();
    }
    db.close();
  }
  REQUIRE(crashes.size() > 20);
  for (const auto& [image, acknowledged_count] : crashes) {
    SimulatedDisk disk(root, image, 2);
    const Database db(
        std::make_shared<Handle>(root / "db", OpenOptions{}, Environment{disk, false}));
    const auto tokens = db.list_resume_tokens();
    CHECK(db.size() == (tokens.empty() ? 0 : std::stoul(tokens[0].value)));
    CHECK(db.size() >= acknowledged_count);
  }
}

TEST_CASE("a rejected batch stores no resume token, and a rejected token stores no row") {
  const TemporaryDirectory directory;
  Database db = Database::open(directory / "db", {.dim = 1});
  const std::vector<float> nan_vector{NAN};
  const std::vector<float> valid_vector{1};
  CHECK_THROWS_AS(db.upsert({{1}, nan_vector}, make_token_options("key", "value")), Error);
  for (const auto& options :
       {make_token_options("", "value"), make_token_options("\xff", "value"),
        make_token_options(std::string(max_resume_key_bytes + 1, 'k'), ""),
        make_token_options("key", std::string(max_resume_value_bytes + 1, 'v'))}) {
    CHECK(capture_error_text([&] {
            db.upsert({{1}, valid_vector}, options);
          }).starts_with("invalid_argument"));
  }
  CHECK(db.size() == 0);
  CHECK(db.list_resume_tokens().empty());
}

TEST_CASE("Database::repair keeps string ids if the first commit has only a resume token") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", {.dim = 1});
  db.upsert({}, make_token_options("job", "0"));
  const std::vector<float> vectors{1, 2};
  // The documents fill the repair's batch, so its last batch is empty.
  const std::string document(std::size_t{8} << 20, 'x');
  db.upsert({{"a", "b"}, vectors, {document, document}});
  db.backup(directory / "backup");
  CHECK(Database::repair(directory / "backup", directory / "copy").problems.empty());
  const Database copy = Database::open(directory / "copy");
  CHECK(copy.get_settings().id_kind == IdKind::string);
  CHECK(copy.contains("a"));
}

TEST_CASE("Database::repair reports resume tokens that may not match the rows") {
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  Database db = open_deterministic(path, {.dim = 1});
  const std::vector<float> vector{1};
  db.upsert({{1}, vector, {"first document"}}, make_token_options("job", "1"));
  db.close();
  auto files = read_directory(path);
  SUBCASE("the manifest is lost") { files.erase("manifest"); }
  SUBCASE("a row is lost") {
    for (auto& [name, contents] : files) {
      if (name.starts_with("segment")) contents.at(contents.find("first document")) = '?';
    }
  }
  write_directory(path, files);
  const auto problems = Database::repair(path, directory / "copy").problems;
  CHECK(std::ranges::any_of(problems, [](const auto& text) { return text.contains("tokens"); }));
}

}  // namespace
}  // namespace bitsieve::test
