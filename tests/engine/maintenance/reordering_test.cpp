#include <doctest/doctest.h>

#include <algorithm>

#include "engine/vector/graph_sections.hpp"
#include "tests/support/inspected_database.hpp"
#include "tests/support/simulated_disk.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t reordered_dim = 24;
constexpr std::chrono::milliseconds zero_interval{0};

/// Checks that `db` has exactly the rows `[first, last)` of `base`, under each search plan.
void check_row_range(const Database& db, const Vectors& base, std::size_t first, std::size_t last) {
  const auto is_live = [=](std::size_t row) { return row >= first && row < last; };
  CHECK(db.size() == last - first);
  const auto records = db.get(make_id_range(0, base.size()));
  std::size_t mismatch_count = 0;
  for (std::size_t row = 0; row < base.size(); ++row) {
    const auto& record = records[row];
    const bool is_correct =
        is_live(row) ? record && std::ranges::equal(record->vector, base[row]) : !record;
    mismatch_count += is_correct ? 0 : 1;
  }
  CHECK(mismatch_count == 0);
  const Vectors queries = make_embedding_vectors(8, base.dim, 77);
  CHECK(compute_mean_recall(db, base, queries, {.exact = true}, is_live) == 1);
  CHECK(compute_mean_recall(db, base, queries, {.scan = true}, is_live) >= 0.95);
  CHECK(compute_mean_recall(db, base, queries, {.ef = 100}, is_live) >= 0.95);
}

void upsert_range(Database& db, const Vectors& base, std::size_t first, std::size_t count) {
  db.upsert({make_id_range(first, count), base.get_rows(first, count)});
}

std::size_t measure_graph_file_bytes(const Path& path) {
  std::size_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator(path))
    bytes += entry.path().filename().string().starts_with("graph") ? entry.file_size() : 0;
  return bytes;
}

/// Runs `compact` until the reclamation is complete, and cancels its reordering.
void reclaim_without_reordering(Database& db) {
  const Monitor monitor([](const Progress& progress) { return progress.phase != "partitioning"; },
                        zero_interval);
  REQUIRE(capture_error_text([&] { db.compact(); }).starts_with("cancelled"));
}

TEST_CASE("a writer and a reader return the same rows before and after a reordering") {
  const Vectors base = make_embedding_vectors(2600, reordered_dim, 1);
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    INFO(to_string(metric));
    const TemporaryDirectory directory;
    InspectedDatabase db(directory / "db", {.dim = reordered_dim, .metric = metric});
    const InspectedDatabase reader(directory / "db", {.readonly = true});
    const auto check_both = [&](std::size_t first, std::size_t last, std::size_t ordered_count) {
      for (const InspectedDatabase* handle : {&std::as_const(db), &reader}) {
        check_row_range(*handle, base, first, last);
        CHECK(handle->count_ordered_nodes() == ordered_count);
      }
    };
    upsert_range(db, base, 0, 900);
    check_both(0, 900, 0);
    upsert_range(db, base, 900, 1100);
    db.checkpoint();
    check_both(0, 2000, 2000);
    db.remove(make_id_range(0, 200));
    upsert_range(db, base, 2000, 300);
    db.checkpoint();
    check_both(200, 2300, 2000);
    db.compact();
    upsert_range(db, base, 2300, 300);  // These reuse the row ids of the deleted rows.
    check_both(200, 2600, 2100);
    CHECK(db.verify().unreachable_rows == 0);
  }
}

TEST_CASE("daily batches and churn keep most nodes ordered, without any maintenance call") {
  constexpr std::size_t batch_size = 200;
  constexpr std::size_t live_count = 6000;
  const Vectors base = make_embedding_vectors(2 * live_count, reordered_dim, 1);
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = reordered_dim});
  for (std::size_t first = 0; first < base.size(); first += batch_size) {
    if (first >= live_count) db.remove(make_id_range(first - live_count, batch_size));
    upsert_range(db, base, first, batch_size);
    INFO("after row ", first);
    CHECK(db.count_nodes() - db.count_ordered_nodes() <= 1024 + batch_size);
    CHECK(db.count_nodes() <= live_count * 115 / 100);
  }
  check_row_range(db, base, live_count, base.size());
  CHECK(InspectedDatabase(directory / "db", {.readonly = true}).count_ordered_nodes() ==
        db.count_ordered_nodes());
}

TEST_CASE("memory and graph files follow the live rows through churn and deletes") {
  constexpr std::size_t wide_dim = 768;
  constexpr std::size_t row_count = 6000;
  constexpr std::size_t batch_size = row_count / 50;
  const Vectors base = make_gaussian_vectors(row_count, wide_dim, 1);
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = wide_dim, .durability = Durability::process});
  upsert_range(db, base, 0, 1);
  db.checkpoint();
  const std::size_t fixed_bytes = db.stats().memory_bytes;
  add_rows(db, base);
  for (std::size_t round = 0; round < 20; ++round)
    upsert_range(db, base, round * 7 % 50 * batch_size, batch_size);
  db.checkpoint();
  const std::size_t memory_bytes = db.stats().memory_bytes - fixed_bytes;
  const std::size_t file_bytes = measure_graph_file_bytes(directory / "db");
  CHECK(memory_bytes <= 200 * row_count);

  db.remove(make_id_range(0, row_count * 3 / 4));
  db.checkpoint();
  CHECK(db.count_nodes() == row_count / 4);
  CHECK(db.stats().memory_bytes - fixed_bytes < memory_bytes * 3 / 10);
  CHECK(measure_graph_file_bytes(directory / "db") < file_bytes * 3 / 10);
}

TEST_CASE("search keeps its recall for a new topic that is in no partition") {
  constexpr std::size_t ordered_count = 5000;
  Vectors base = make_embedding_vectors(ordered_count + 900, reordered_dim, 1);
  Vectors queries = make_embedding_vectors(40, reordered_dim, 2);
  for (std::size_t row = ordered_count; row < base.size(); ++row) base[row][0] += 40;
  for (std::size_t row = 0; row < queries.size(); ++row) queries[row][0] += 40;
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = reordered_dim});
  upsert_range(db, base, 0, ordered_count);
  db.checkpoint();
  for (std::size_t first = ordered_count; first < base.size(); first += 100)
    upsert_range(db, base, first, 100);
  REQUIRE(db.count_ordered_nodes() == ordered_count);
  REQUIRE(db.count_nodes() == base.size());
  CHECK(compute_mean_recall(db, base, queries, {.ef = 40}) >= 0.97);
  CHECK(compute_mean_recall(db, base, queries, {.recall = 0.98}) >= 0.97);
}

TEST_CASE("a row is not linked to a reclaimed node that is still in a partition") {
  const Vectors base = make_embedding_vectors(1500, reordered_dim, 1);
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db", {.dim = reordered_dim});
  add_rows(db, base);
  db.compact();
  db.remove(make_id_range(0, 200));
  reclaim_without_reordering(db);
  const auto graph = db.get_snapshot()->vector_index.graph;
  const auto count_unlinked_nodes = [&] {
    std::size_t count = 0;
    for (std::size_t index = 0; index < graph->size(); ++index)
      count += graph->is_linked(to_node_id(index)) ? 0 : 1;
    return count;
  };
  REQUIRE(graph->partitions.get_node_count() == base.size());
  REQUIRE(count_unlinked_nodes() == 200);
  upsert_range(db, base, 0, 200);
  REQUIRE(graph->size() == base.size() + 200);
  CHECK(count_unlinked_nodes() == 200);
  CHECK(db.stats().background_error == std::nullopt);
  db.compact();
  CHECK(db.count_nodes() == base.size());
  CHECK(db.verify().unreachable_rows == 0);
  check_row_range(db, base, 0, base.size());
}

TEST_CASE("a reordering that is cancelled in any phase loses no row") {
  const Vectors base = make_embedding_vectors(1500, reordered_dim, 1);
  const TemporaryDirectory directory;
  InspectedDatabase original(directory / "original", {.dim = reordered_dim});
  upsert_range(original, base, 0, 1100);
  original.checkpoint();
  upsert_range(original, base, 1100, 300);
  original.remove(make_id_range(0, 100));
  const auto files = read_directory(directory / "original");
  const auto open_copy = [&] {
    write_directory(directory / "db", files);
    return InspectedDatabase(directory / "db", {});
  };

  // A phase of the same name may occur again after another one.
  std::vector<std::string> phases;
  const auto compact_until = [&](Database& db, std::size_t phase_count) {
    phases.clear();
    const Monitor monitor(
        [&](const Progress& progress) {
          if (phases.empty() || phases.back() != progress.phase ||
              progress.phase == "loading the graph")
            phases.emplace_back(progress.phase);
          return phases.size() < phase_count;
        },
        zero_interval);
    return capture_error_text([&] { db.compact(); });
  };
  {
    InspectedDatabase db = open_copy();
    REQUIRE(compact_until(db, 1000) == "no error");
  }
  for (const char* phase : {"repairing the graph", "pruning links", "partitioning", "shaping codes",
                            "saving the graph", "loading the graph"}) {
    CHECK_MESSAGE(std::ranges::contains(phases, phase), std::string(phase));
  }
  for (std::size_t phase_count = phases.size(); phase_count > 0; --phase_count) {
    InspectedDatabase db = open_copy();
    CHECK(compact_until(db, phase_count).starts_with("cancelled"));
    INFO("cancelled in phase ", phase_count, ": ", phases.back());
    upsert_range(db, base, 1400, 100);
    check_row_range(db, base, 100, 1500);
    db.checkpoint();
    CHECK(db.verify().unreachable_rows == 0);
    check_row_range(Database::open(directory / "db", {.readonly = true}), base, 100, 1500);
    db.compact();
    CHECK(db.count_ordered_nodes() == 1400);
  }
}

/// Returns whether the first section of the incomplete graph file `path` exists and has partitions.
bool has_partitions(const Path& path, const CodeLayout& layout) {
  constexpr std::size_t section_offset = 64;
  const std::string bytes = read_file(path);
  if (bytes.size() <= section_offset) return false;
  ByteReader in(to_bytes(bytes).subspan(section_offset), path);
  const auto header = in.read_value<GraphHeader>();
  in.read_array<NodeId>();
  return header.is_full != 0 && !PartitionTree::load(in, layout, header.node_count).levels.empty();
}

TEST_CASE("a reordering that fails on a full disk blocks neither writes nor checkpoints") {
  constexpr std::size_t batch_size = 250;
  const Vectors base = make_embedding_vectors(5500, reordered_dim, 1);
  const TemporaryDirectory directory;
  const Path path = directory / "disk/db";
  SimulatedDisk disk(directory / "disk", {}, 1);
  const CodeLayout layout(Encoding{.dim = reordered_dim, .index_dim = reordered_dim});
  bool is_disk_full = true;
  std::size_t failure_count = 0;
  disk.on_operation = [&](const SimulatedDisk::Operation& operation) {
    if (!is_disk_full || operation.type != SimulatedDisk::Operation::Type::write ||
        !operation.path.filename().string().starts_with("graph") ||
        !has_partitions(operation.path, layout))
      return SimulatedDisk::Outcome::succeed;
    ++failure_count;
    return SimulatedDisk::Outcome::fail;
  };
  InspectedDatabase db(path, {.dim = reordered_dim, .write_buffer_bytes = 256 << 10},
                       {disk, false});
  for (std::size_t first = 0; first < 4000; first += batch_size) {
    upsert_range(db, base, first, batch_size);
    CHECK(db.get_snapshot()->rows->get_buffers().size() == 1);
  }
  CHECK(db.count_ordered_nodes() == 0);
  // A retry waits for 1,024 more changes.
  CHECK(failure_count >= 2);
  CHECK(failure_count <= 4);
  CHECK(capture_error_text([&] { db.compact(); }).starts_with("io_error"));
  db.checkpoint();
  is_disk_full = false;
  const InspectedDatabase reader(path, {.readonly = true});
  CHECK(reader.stats().unlinked_rows == 0);
  check_row_range(reader, base, 0, 4000);

  for (std::size_t first = 4000; first < base.size(); first += batch_size)
    upsert_range(db, base, first, batch_size);
  CHECK(reader.count_ordered_nodes() > 4000);
  CHECK(db.stats().background_error == std::nullopt);
  CHECK(db.verify().rows == base.size());
}

}  // namespace
}  // namespace bitsieve::test
