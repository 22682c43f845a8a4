#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include "engine/base/process.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

void evict_from_page_cache(const Path& path) {
  for (const auto& file : std::filesystem::directory_iterator(path)) {
    const int descriptor = ::open(file.path().c_str(), O_RDONLY);
    ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    ::close(descriptor);
  }
}

TEST_CASE("a scan of rows outside the page cache does not cause a major fault per page") {
  const TemporaryDirectory directory(std::filesystem::current_path());
  const Vectors base = make_embedding_vectors(12'000, 512, 1);
  const Vectors query = make_embedding_vectors(1, 512, 2);
  Batch batch{make_id_range(0, base.size()), base.values};
  for (std::size_t row = 0; row < base.size(); ++row) {
    batch.metadata.emplace_back(row % 10 == 0 ? R"({"rare": true})" : "{}");
  }
  Database::open(directory / "db", {.dim = base.dim}).upsert(batch);

  const auto count_major_faults = [&](const std::function<void(Database&)>& run_scan) {
    evict_from_page_cache(directory / "db");
    Database db = Database::open(directory / "db");
    const std::uint64_t initial_fault_count = get_page_faults().major;
    run_scan(db);
    return get_page_faults().major - initial_fault_count;
  };
  // The smallest of these scans reads 1,200 pages.
  constexpr std::uint64_t max_major_faults = 500;
  CHECK(count_major_faults([&](Database& db) {
          CHECK(compute_mean_recall(db, base, query, {.exact = true}) == 1);
        }) < max_major_faults);
  CHECK(count_major_faults([&](Database& db) {
          CHECK(db.scan().next(base.size() + 1).size() == base.size());
        }) < max_major_faults);
  CHECK(count_major_faults([&](Database& db) {
          CHECK(db.remove_where(R"({"rare": true})") == base.size() / 10);
        }) < max_major_faults);
}

}  // namespace
}  // namespace bitsieve::test
