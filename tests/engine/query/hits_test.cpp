#include <doctest/doctest.h>

#include <atomic>
#include <format>
#include <fstream>
#include <thread>

#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t versioned_row_count = 20;

std::string make_document(std::size_t version, const Id& id) {
  return std::format("document {} of version {}.", std::get<std::int64_t>(id), version);
}

std::string make_metadata(std::size_t version) { return std::format(R"({{"v":{}}})", version); }

void write_version(Database& db, const Vectors& vectors, std::size_t version) {
  Batch batch{make_id_range(0, vectors.size()), vectors.values};
  for (const Id& id : batch.ids) {
    batch.documents.emplace_back(make_document(version, id));
    batch.metadata.emplace_back(make_metadata(version));
  }
  db.upsert(batch);
}

bool has_version(const Hits& hits, std::size_t version) {
  for (std::size_t rank = 0; rank < hits.size(); ++rank) {
    if (hits.document(rank) != make_document(version, hits[rank].id) ||
        hits.metadata(rank) != make_metadata(version))
      return false;
  }
  return !hits.empty();
}

/// Counts this process's descriptors and mappings of files under `directory`.
std::size_t count_file_references(const Path& directory) {
  const std::string prefix = std::filesystem::canonical(directory).string();
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    count += std::filesystem::read_symlink(entry, ignored).string().starts_with(prefix) ? 1 : 0;
  }
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) count += line.contains(prefix) ? 1 : 0;
  return count;
}

TEST_CASE("retained Hits keep no file open, and still return the versions that matched") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(versioned_row_count, 8, 1);
  Database db = open_deterministic(directory / "db", {.dim = 8, .result_cache_bytes = 1 << 20});
  Database reader = Database::open(directory / "db", {.readonly = true});
  std::vector<std::pair<Hits, std::size_t>> retained_hits;
  std::vector<std::pair<std::string_view, std::string>> early_views;
  std::size_t initial_reference_count = 0;
  for (std::size_t version = 0; version < 30; ++version) {
    write_version(db, vectors, version);
    if (version % 2 == 0) db.checkpoint();  // Otherwise the rows are in the log.
    retained_hits.emplace_back(db.search(vectors[0]), version);
    early_views.emplace_back(*retained_hits.back().first.document(0), make_document(version, 0));
    retained_hits.emplace_back(db.search(vectors[0]), version);
    CHECK(retained_hits.back().first.stats().plan == Plan::cache);
    retained_hits.emplace_back(reader.search(vectors[1]), version);
    for (Hits& hits : db.search_batch(vectors.get_rows(2, 2)))
      retained_hits.emplace_back(hits, version);
    db.compact();
    if (version == 1) initial_reference_count = count_file_references(directory.get_path());
  }
  CHECK(count_file_references(directory.get_path()) <= initial_reference_count);
  db.close();
  reader.close();
  CHECK(count_file_references(directory.get_path()) == 0);
  std::filesystem::remove_all(directory / "db");
  for (const auto& [hits, version] : retained_hits) CHECK(has_version(hits, version));
  for (const auto& [view, expected] : early_views) CHECK(view == expected);
}

TEST_CASE("Hits that outlive their file share one copy of each row") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(versioned_row_count, 8, 1);
  Database db = open_deterministic(directory / "db", {.dim = 8});
  write_version(db, vectors, 0);
  const Hits first = db.search(vectors[0]);
  const Hits second = db.search(vectors[0]);
  db.close();
  CHECK(static_cast<const void*>(first.document(0)->data()) == second.document(0)->data());
}

TEST_CASE("Hits read documents lazily, and report a corrupt one even after close") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(versioned_row_count, 8, 1);
  Database db = open_deterministic(directory / "db", {.dim = 8});
  write_version(db, vectors, 0);
  db.checkpoint();
  const Hits read_before_close = db.search(vectors[3]);
  const Hits read_after_close = db.search(vectors[3]);
  // The file is corrupted after the searches, so a copy made during a search would be intact.
  for (const auto& [name, bytes] : read_directory(directory / "db")) {
    const std::size_t offset = bytes.find(make_document(0, 3));
    if (offset == std::string::npos) continue;
    std::fstream(directory / "db" / name).seekp(static_cast<std::streamoff>(offset)).put('X');
  }
  const auto check_corruption = [](const Hits& hits) {
    CHECK(capture_error_text([&] { hits.document(0); }).starts_with("corruption"));
    CHECK(hits.metadata(0) == make_metadata(0));
    CHECK(hits.document(1) == make_document(0, hits[1].id));
  };
  check_corruption(read_before_close);
  db.close();
  check_corruption(read_before_close);
  check_corruption(read_after_close);
}

TEST_CASE("Hits may be read while another thread releases their files") {
  const TemporaryDirectory directory;
  const Vectors vectors = make_gaussian_vectors(versioned_row_count, 8, 1);
  Database db = open_deterministic(directory / "db", {.dim = 8});
  write_version(db, vectors, 0);
  std::atomic<bool> is_finished{false};
  const std::jthread writer([&] {
    for (std::size_t version = 1; version < 40; ++version) {
      write_version(db, vectors, version);
      db.compact();
    }
    is_finished = true;
  });
  std::size_t mismatch_count = 0;
  while (!is_finished) {
    for (const Hits& hits : db.search_batch(vectors.values, {.threads = 1})) {
      const std::size_t version = std::stoul(std::string(hits.metadata(0)->substr(5)));
      mismatch_count += has_version(hits, version) ? 0 : 1;
    }
  }
  CHECK(mismatch_count == 0);
}

}  // namespace
}  // namespace bitsieve::test
