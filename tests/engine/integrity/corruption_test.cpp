#include <doctest/doctest.h>

#include <set>

#include "engine/io/file_header.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

using FileContents = std::map<std::string, std::string>;

constexpr std::size_t dim = 5;
constexpr std::size_t fixture_row_count = 340;

/// The files of a database whose process was killed: two segments, deleted rows, and rows in the
/// log.
struct CorruptionFixture {
  explicit CorruptionFixture(bool has_string_ids) {
    const Vectors vectors = make_gaussian_vectors(fixture_row_count, dim, 1);
    ids = make_id_range(0, fixture_row_count);
    for (std::size_t row = 0; has_string_ids && row < fixture_row_count; ++row)
      ids[row] = "id" + std::to_string(row);
    Database db = Database::open(directory / "intact", {.dim = dim});
    for (const auto& [first, last] : {std::pair{0, 300}, {300, 320}, {320, 330}, {330, 340}}) {
      Batch batch{{ids.begin() + first, ids.begin() + last}, vectors.get_rows(first, last - first)};
      for (int row = first; row < last; ++row) {
        batch.documents.emplace_back("document " + std::to_string(row) + ".");
        batch.metadata.emplace_back(R"({"row":)" + std::to_string(row) + "}");
      }
      db.upsert(batch);
      db.remove(std::span(ids).subspan(last / 10, 1));
      if (last <= 320) db.checkpoint();
    }
    records = db.get(ids);
    files = read_directory(directory / "intact");
  }

  /// For each file, writes a copy of the database to `path` with that file corrupted, and calls
  /// `check(name)`. The corruptions are removal, three truncations, and `bit_flip_count` bit flips.
  template <typename Check>
  void for_each_corruption(int bit_flip_count, Check check) const {
    std::mt19937_64 random(2);
    for (const auto& file : files) {
      const std::string& name = file.first;
      const std::string& bytes = file.second;
      for (int kind = -4; kind < bit_flip_count; ++kind) {
        FileContents corrupt_files = files;
        std::size_t offset = random() % bytes.size();
        // Much of a file is zero padding, so half of the flips are applied to nonzero bytes.
        while (kind % 2 == 0 && bytes[offset] == 0) offset = random() % bytes.size();
        if (kind == -4) corrupt_files.erase(name);
        if (kind == -3) corrupt_files[name].clear();
        if (kind == -2) corrupt_files[name].resize(bytes.size() / 2);
        if (kind == -1) corrupt_files[name].pop_back();
        if (kind >= 0)
          corrupt_files[name][offset] = static_cast<char>(bytes[offset] ^ (1 << random() % 8));
        INFO(name, ", damage ", kind, " at ", offset);
        write_directory(path, corrupt_files);
        check(name);
      }
    }
  }

  TemporaryDirectory directory;
  std::string path = directory / "damaged";
  std::vector<Id> ids;
  std::vector<std::optional<Record>> records;
  FileContents files;
};

TEST_CASE("a corrupt file either causes an error that names it or changes no result") {
  for (const bool has_string_ids : {false, true}) {
    const CorruptionFixture fixture(has_string_ids);
    int detected_count = 0;
    fixture.for_each_corruption(60, [&](const std::string& name) {
      const std::string read_error = capture_error_text([&] {
        const Database db = Database::open(fixture.path, {.dim = dim, .readonly = true});
        CHECK(db.size() == fixture_row_count - 4);
        const auto query = make_gaussian_vectors(1, dim, 3).values;
        const Hits hits = db.search(query, {.k = fixture_row_count});
        for (std::size_t rank = 0; rank < hits.size(); ++rank) {
          const auto row = std::find(fixture.ids.begin(), fixture.ids.end(), hits[rank].id) -
                           fixture.ids.begin();
          REQUIRE(hits.document(rank) == fixture.records.at(row).value_or(Record{}).document);
        }
        CHECK(db.get(fixture.ids) == fixture.records);
      });
      const std::string verify_error =
          capture_error_text([&] { Database::open(fixture.path, {.dim = dim}).verify(); });
      const std::string expected_prefix = "corruption: " + fixture.path + "/" + name;
      INFO(read_error, " / ", verify_error);
      CHECK((read_error == "no error" || read_error.starts_with(expected_prefix)));
      CHECK((verify_error.starts_with(expected_prefix) ||
             (verify_error == "no error" && read_error == "no error")));
      detected_count += verify_error == "no error" ? 0 : 1;
    });
    CHECK(detected_count > 200);
  }
}

TEST_CASE("repair copies the readable rows, reports the others, and does not modify the source") {
  for (const bool has_string_ids : {false, true}) {
    const CorruptionFixture fixture(has_string_ids);
    fixture.for_each_corruption(12, [&](const std::string& name) {
      const FileContents source_files = read_directory(fixture.path);
      const Path repaired_path = fixture.directory / "repaired";
      std::filesystem::remove_all(repaired_path);
      const RepairReport report = Database::repair(fixture.path, repaired_path);
      CHECK(read_directory(fixture.path) == source_files);

      const Database db = Database::open(repaired_path, {.readonly = true});
      CHECK(db.verify().rows == report.rows_saved);
      const auto repaired_records = db.get(fixture.ids);
      std::set<Id> missing_ids;
      for (std::size_t row = 0; row < fixture_row_count; ++row) {
        if (!repaired_records[row] && fixture.records[row]) missing_ids.insert(fixture.ids[row]);
        if (repaired_records[row] && fixture.records[row])
          REQUIRE(repaired_records[row] == fixture.records[row]);
      }
      CHECK((repaired_records == fixture.records || !report.problems.empty()));
      for (const Id& id : report.lost_ids) CHECK(missing_ids.contains(id));
      if (!name.starts_with("segment") && !name.starts_with("log")) CHECK(missing_ids.empty());
      if (name.starts_with("segment") && source_files.contains(name) &&
          source_files.at(name).size() + 1 >= fixture.files.at(name).size()) {
        CHECK(missing_ids.size() <= 2);
      }
    });
  }
}

TEST_CASE("repair reports the id of a corrupt row") {
  const CorruptionFixture fixture(true);
  FileContents files = fixture.files;
  std::string& segment = files.at("segment-00000001");
  segment.at(segment.find("document 77.")) = 'D';
  write_directory(fixture.path, files);
  const RepairReport report = Database::repair(fixture.path, fixture.directory / "repaired");
  CHECK(report.lost_ids == std::vector<Id>{"id77"});
  CHECK(report.rows_saved == fixture_row_count - 5);
  CHECK(capture_error_text([&] {
          Database::repair(fixture.path, fixture.path);
        }).starts_with("invalid_argument"));
}

TEST_CASE("a corrupt row that compaction cannot copy does not block writes") {
  const CorruptionFixture fixture(false);
  FileContents files = fixture.files;
  std::string& segment = files.at("segment-00000001");
  segment.at(segment.find("document 77.")) = 'D';
  write_directory(fixture.path, files);
  Database db = Database::open(fixture.path);
  db.remove(make_id_range(100, 200));
  // The log is checkpointed, and the skipped compaction is reported.
  CHECK(capture_error_text([&] { db.checkpoint(); }).starts_with("corruption: "));
  CHECK(db.stats().background_error.value_or("").contains("segment-00000001"));
  CHECK(capture_error_text([&] { db.compact(); }).starts_with("corruption: "));
  db.remove(make_id_range(77, 1));
  db.compact();
  CHECK(db.stats().background_error == std::nullopt);
  CHECK(db.verify().rows == fixture_row_count - 4 - 201);
}

TEST_CASE("open rejects a file of a newer format version and names it") {
  const CorruptionFixture fixture(false);
  for (const auto& [name, bytes] : fixture.files) {
    write_directory(fixture.path, fixture.files);
    const auto file = get_system_file_system().open(fixture.path + "/" + name, Access::update);
    const std::size_t offset =
        name.starts_with("segment") ? bytes.size() - FileHeader::encoded_bytes : 0;
    file->write_at(offset, FileHeader::read(*file, offset).encode(format_version + 1));
    CHECK(capture_error_text([&] { Database::open(fixture.path); }) ==
          format_text("unsupported_version: {} has format version {}, and this Bitsieve reads up "
                      "to version {}",
                      file->get_path().string(), format_version + 1, format_version));
  }
}

}  // namespace
}  // namespace bitsieve::test
