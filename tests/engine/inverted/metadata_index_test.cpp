#include <doctest/doctest.h>

#include <format>
#include <fstream>
#include <map>
#include <set>

#include "engine/inverted/buffer_terms.hpp"
#include "engine/inverted/run_store.hpp"
#include "engine/inverted/term_sorter.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

using PostingsByTerm = std::map<std::string, std::vector<std::uint32_t>>;

/// Metadata with a common term, a long string, and a list of consecutive integers from `first`.
std::string make_metadata(std::size_t first, std::size_t member_count) {
  std::string text = std::format(R"({{"common":true,"text":"{}{}","list":[{})",
                                 std::string(250 + first % 10, 'x'), first % 7, first);
  for (std::size_t index = 0; index < member_count; ++index) {
    text += "," + std::to_string(first + index);
  }
  // The first member repeats at the end, which may be in another batch.
  return text + "," + std::to_string(first) + "]}";
}

void add_expected_postings(std::string_view metadata, std::uint32_t position,
                           PostingsByTerm& postings) {
  for_each_term(metadata, [&](std::string_view term) {
    auto& positions = postings[std::string(term)];
    if (positions.empty() || positions.back() != position) positions.push_back(position);
  });
}

TEST_CASE("merge_runs gives the postings of a std::map, whether or not runs are spilled") {
  const TemporaryDirectory temporary_directory;
  const DatabaseDirectory directory(get_system_file_system(), temporary_directory.get_path());
  const std::vector rows{make_metadata(5, 10), make_metadata(0, 120'000), make_metadata(9, 3000)};
  PostingsByTerm expected;
  for (std::uint32_t row = 0; row < rows.size(); ++row) {
    add_expected_postings(rows[row], row * 100'000, expected);
  }
  for (const std::size_t memory_limit_bytes : {0, 1'000'000, 100'000'000}) {
    RunStore runs(directory, {FileKind::segment, 1}, memory_limit_bytes);
    TermSorter sorter([&](TermRun run) { runs.add_run(std::move(run)); });
    for (std::uint32_t row = 0; row < rows.size(); ++row) sorter.add_row(rows[row], row * 100'000);
    sorter.flush_batch();
    CHECK(std::filesystem::is_empty(temporary_directory.get_path()));

    auto cursors = runs.open_cursors();
    CHECK(cursors.size() >= 3);
    auto expected_entry = expected.begin();
    merge_runs(cursors, [&](std::string_view term, std::span<const std::uint32_t> positions) {
      REQUIRE((expected_entry != expected.end() && term == expected_entry->first &&
               std::ranges::equal(positions, expected_entry->second)));
      ++expected_entry;
    });
    CHECK((expected_entry == expected.end()));
  }
}

TEST_CASE("BufferTerms marks the rows that a std::map lists, as it is extended in steps") {
  std::mt19937_64 random(1);
  std::vector<std::string> rows;
  PostingsByTerm postings;
  BufferTerms index;
  const FieldTerms field("list");
  for (int step = 0; step < 100; ++step) {
    for (std::size_t count = step % 30 == 0 ? 200 : random() % 4; count > 0; --count) {
      rows.push_back(make_metadata(random() % 2000, random() % 5));
      add_expected_postings(rows.back(), rows.size() - 1, postings);
    }
    index.extend(rows.size(),
                 [&](std::size_t position) { return std::string_view(rows[position]); });

    std::set<std::string> terms;
    while (terms.size() < 50) terms.insert(field.make_term(TermRole::member, random() % 2100));
    const TermRange range{*std::next(terms.begin(), 10), *std::next(terms.begin(), 20)};
    const PositionBits empty_bits((rows.size() + 63) / 64);
    PositionBits expected_by_terms = empty_bits;
    PositionBits expected_by_range = empty_bits;
    for (const auto& [term, positions] : postings) {
      for (const std::uint32_t position : positions) {
        const std::uint64_t bit = std::uint64_t{1} << (position % 64);
        if (terms.contains(term)) expected_by_terms[position / 64] |= bit;
        if (term >= range.first && term < range.last) expected_by_range[position / 64] |= bit;
      }
    }
    PositionBits bits = empty_bits;
    index.mark_terms(std::vector(terms.begin(), terms.end()), bits);
    REQUIRE(bits == expected_by_terms);
    bits = empty_bits;
    index.mark_range(range, bits);
    REQUIRE(bits == expected_by_range);
  }
}

/// A field of /proc/self/status, in bytes.
double read_memory_status(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return 1024 * std::stod(line.substr(field.size() + 1));
  }
  return 0;
}

/// A sanitizer's shadow memory and quarantine count as resident memory.
constexpr bool is_sanitized =
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    true;
#else
    false;
#endif

TEST_CASE("two million distinct terms take bounded memory, which memory_bytes reports") {
  const TemporaryDirectory temporary_directory;
  Database db = open_deterministic(temporary_directory / "db", {.dim = 1});
  for (std::size_t row = 0; row < 2000; ++row) {
    db.upsert({make_id_range(row, 1), std::vector{1.0F}, {}, {make_metadata(row * 1000, 1000)}});
  }
  const auto log_bytes = static_cast<double>(db.stats().disk_bytes);
  const auto get_reported_bytes = [&] { return static_cast<double>(db.stats().memory_bytes); };
  const double initial_reported_bytes = get_reported_bytes();
  // Writing 5 to clear_refs resets the peak resident size.
  const bool is_measurable =
      !is_sanitized && (std::ofstream("/proc/self/clear_refs") << 5 << std::flush).good();
  const double initial_peak_bytes = read_memory_status("VmHWM");
  const double initial_anonymous_bytes = read_memory_status("RssAnon");

  const std::string where = R"({"list":{"$in":[0,999,1234567,1999999,2000000]}})";
  CHECK(db.count(where) == 3);
  const double index_bytes = get_reported_bytes() - initial_reported_bytes;
  const double allocated_bytes = read_memory_status("RssAnon") - initial_anonymous_bytes;
  CHECK(index_bytes > log_bytes / 2);
  CHECK(index_bytes < 3 * log_bytes);

  db.checkpoint();
  CHECK(db.count(where) == 3);
  CHECK(db.count(R"({"list":{"$gte":500500,"$lt":1500000}})") == 1000);
  CHECK(get_reported_bytes() < initial_reported_bytes + 1e6);
  if (!is_measurable) return;
  CHECK(allocated_bytes == doctest::Approx(index_bytes).epsilon(0.25));
  CHECK(read_memory_status("VmHWM") - initial_peak_bytes < 8 * log_bytes);
  CHECK(read_memory_status("RssAnon") - initial_anonymous_bytes < log_bytes);
}

}  // namespace
}  // namespace bitsieve::test
