#include <doctest/doctest.h>

#include <thread>
#include <utility>

#include "engine/api/handle.hpp"
#include "tests/support/data.hpp"
#include "tests/support/simulated_disk.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t dim = 48;
constexpr std::chrono::milliseconds zero_interval{0};

struct CallbackException {};

/// Leaves CPU time to the threads of a rebuild, which run at low priority.
void sleep_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(300)); }

struct RebuildFixture {
  explicit RebuildFixture(std::size_t row_count) : base(make_embedding_vectors(row_count, dim, 1)) {
    Batch batch{make_id_range(0, row_count), base.values};
    for (std::size_t row = 0; row < row_count; ++row) {
      batch.documents.emplace_back("document " + std::to_string(row));
      batch.metadata.emplace_back(R"({"part":)" + std::to_string(row % 4) + "}");
    }
    db.upsert(batch);
    db.checkpoint();
  }

  auto get_records() const { return db.get(make_id_range(0, base.size())); }
  std::size_t count_files() const { return read_directory(path).size(); }

  TemporaryDirectory directory;
  Path path = directory / "db";
  Vectors base;
  Vectors queries = make_embedding_vectors(40, dim, 2);
  Database db = open_deterministic(path, {.dim = dim});
};

TEST_CASE(
    "rebuild with PCA preserves every row, and a second rebuild restores the full dimension") {
  RebuildFixture fixture(4500);
  fixture.db.upsert({{9000}, fixture.base[0]});
  fixture.db.remove(std::vector<Id>{9000});
  fixture.db.tune(fixture.queries.values);
  const auto expected_records = fixture.get_records();
  const Database reader = Database::open(fixture.path, {.readonly = true});
  const Hits earlier_hits = fixture.db.search(fixture.base[7]);

  const RebuildReport report =
      fixture.db.rebuild({.index_dim = 20, .degree = 24, .min_recall = 0.95});
  CHECK(!report.kept_graph);
  CHECK(report.evaluation.value_or(Evaluation{}).overall.recall >= 0.95);
  CHECK(earlier_hits.document(0) == "document 7");
  for (const Database* db : {&std::as_const(fixture.db), &reader}) {
    const Stats stats = db->stats();
    CHECK(stats.index_dim == 20);
    CHECK(stats.reduce == Reduce::pca);
    CHECK(stats.next_id == 9001);
    CHECK(stats.calibration.tuned_queries == 40);
    CHECK(db->get(make_id_range(0, 4500)) == expected_records);
    CHECK(db->count(R"({"part":1})") == 1125);
    CHECK(compute_mean_recall(*db, fixture.base, fixture.queries, {}) >= 0.97);
  }
  CHECK(fixture.db.verify().files == fixture.count_files());

  fixture.db.rebuild({.index_dim = dim, .degree = 64});
  fixture.db.upsert({{4500}, fixture.queries[0]});
  CHECK(reader.contains(4500));
  fixture.db.close();
  fixture.db = Database::open(fixture.path, {.index_dim = dim});
  CHECK(!fixture.db.stats().reduce);
  CHECK(fixture.get_records() == expected_records);
  CHECK(fixture.db.verify().unreachable_rows == 0);
}

TEST_CASE("rebuild with PCA keeps the directions with the largest sample weights") {
  RebuildFixture fixture(300);
  Vectors sample{dim, std::vector<float>(3 * dim)};
  sample[0][5] = sample[1][9] = sample[2][30] = 1;
  const std::vector<float> weights{1, 0.01F, 2};
  fixture.db.rebuild({.index_dim = 2,
                      .originals = Originals::none,
                      .allow_loss = true,
                      .sample = sample.values,
                      .weights = weights});
  const auto restored_vector = fixture.get_records()[0].value_or(Record{}).vector;
  CHECK(restored_vector[5] * restored_vector[5] + restored_vector[30] * restored_vector[30] ==
        doctest::Approx(1));
  CHECK(std::abs(restored_vector[5] -
                 fixture.base[0][5] / std::hypot(fixture.base[0][5], fixture.base[0][30])) < 0.02);

  const auto expected_records = fixture.get_records();
  Database::repair((fixture.db.close(), fixture.path), fixture.directory / "repaired");
  const auto repaired_records =
      Database::open(fixture.directory / "repaired").get(make_id_range(0, 300));
  for (std::size_t row = 0; row < 300; ++row) {
    REQUIRE(compute_reference_score(Metric::cosine, repaired_records[row].value_or(Record{}).vector,
                                    expected_records[row].value_or(Record{}).vector) > 0.999);
  }
}

TEST_CASE("rebuild keeps the graph if only the precision changes") {
  RebuildFixture fixture(4500);
  const auto count_scored_codes = [&] {
    return fixture.db.search(fixture.queries[0], {.ef = 40}).stats().codes.rows;
  };
  const std::size_t initial_count = count_scored_codes();
  const std::size_t initial_bytes = fixture.db.stats().tier_bytes.rescore;
  CHECK(fixture.db.rebuild({.rescore = Rescore::int4}).kept_graph);
  CHECK(count_scored_codes() == initial_count);
  CHECK(fixture.db.stats().tier_bytes.rescore < initial_bytes * 6 / 10);
  CHECK(fixture.db.stats().calibration.rows == 4500);
  CHECK(compute_mean_recall(fixture.db, fixture.base, fixture.queries, {}) >= 0.97);
  CHECK(fixture.db.verify().unreachable_rows == 0);
}

TEST_CASE("rebuild includes every concurrent write and does not disturb searches") {
  for (const RebuildOptions& options :
       {RebuildOptions{.index_dim = 16}, {.rescore = Rescore::int2}}) {
    RebuildFixture fixture(3000);
    fixture.db.close();
    fixture.db = Database::open(fixture.path, {.write_buffer_bytes = 200'000});
    std::map<std::int64_t, std::optional<std::size_t>> source_row_by_id;
    std::atomic<bool> is_done{false};
    std::atomic<std::size_t> write_count{0};
    std::thread writer([&] {
      for (std::mt19937_64 random(3); !is_done; ++write_count, sleep_briefly()) {
        const std::vector<Id> id{static_cast<std::int64_t>(100 + random() % 3500)};
        const std::size_t row = random() % 3000;
        row % 3 == 0 ? static_cast<void>(fixture.db.remove(id))
                     : fixture.db.upsert({id, fixture.base[row]});
        source_row_by_id[std::get<std::int64_t>(id[0])] =
            row % 3 == 0 ? std::nullopt : std::optional(row);
      }
    });
    std::size_t miss_count = 0;
    std::thread searcher([&] {
      for (; !is_done; sleep_briefly())
        miss_count += fixture.db.search(fixture.base[5], {.k = 1})[0].score < 0.9999 ? 1 : 0;
    });
    {
      // Ensures that some writes occur in each phase, however the threads are scheduled.
      const Monitor monitor([&](const Progress&) {
        for (const std::size_t initial_count = write_count; write_count < initial_count + 20;)
          sleep_briefly();
        return true;
      });
      fixture.db.rebuild(options);
    }
    is_done = true;
    writer.join();
    searcher.join();
    CHECK(miss_count == 0);
    fixture.db.close();
    fixture.db = Database::open(fixture.path);
    const auto records = fixture.db.get(make_id_range(0, 3600));
    for (std::size_t id = 0; id < records.size(); ++id) {
      const auto change = source_row_by_id.find(static_cast<std::int64_t>(id));
      const auto row = change != source_row_by_id.end() ? change->second
                       : id < 3000                      ? std::optional(id)
                                                        : std::nullopt;
      REQUIRE(records[id].has_value() == row.has_value());
      REQUIRE(
          (!row || std::ranges::equal(records[id].value_or(Record{}).vector, fixture.base[*row])));
    }
    CHECK(fixture.db.verify().rows == fixture.db.size());
  }
}

TEST_CASE("rebuild rejects information loss without allow_loss, and a recall below min_recall") {
  RebuildFixture fixture(600);
  const auto files = read_directory(fixture.path);
  const auto capture_rebuild_error = [&](const RebuildOptions& options) {
    return capture_error_text([&] { fixture.db.rebuild(options); });
  };
  CHECK(
      capture_rebuild_error({.index_dim = 8, .originals = Originals::none})
          .find(
              "fp32 vectors would be deleted, leaving int8 estimates of 8 of the 48 dimensions") !=
      std::string::npos);
  CHECK(capture_rebuild_error({.originals = Originals::fp16}).find("rounded to fp16") !=
        std::string::npos);
  CHECK(capture_rebuild_error(
            {.index_dim = 3, .originals = Originals::none, .allow_loss = true, .min_recall = 0.9})
            .find("below min_recall 0.9") != std::string::npos);
  CHECK(capture_rebuild_error({.index_dim = 49}).starts_with("invalid_argument: index_dim"));
  CHECK(capture_rebuild_error({.sample = fixture.queries.values})
            .starts_with("invalid_argument: sample"));
  CHECK(capture_rebuild_error({.index_dim = 41, .sample = fixture.queries.values})
            .ends_with(" vectors, got 40"));

  const RebuildReport dry_run_report =
      Database::open(fixture.path, {.readonly = true})
          .rebuild({.index_dim = 3, .originals = Originals::none, .dry_run = true});
  CHECK(dry_run_report.evaluation.value_or(Evaluation{}).overall.recall < 0.5);
  CHECK(dry_run_report.baseline.value_or(Evaluation{}).overall.recall > 0.97);
  CHECK(dry_run_report.disk_bytes < fixture.db.stats().disk_bytes);
  CHECK(read_directory(fixture.path) == files);

  fixture.db.rebuild({.originals = Originals::none, .allow_loss = true, .min_recall = 0.97});
  CHECK(capture_rebuild_error({.rescore = Rescore::int4}).find("rounded again") !=
        std::string::npos);
}

TEST_CASE("rebuild removes its files if cancelled, and resumes if interrupted by an exception") {
  for (const RebuildOptions& options :
       {RebuildOptions{.index_dim = 16}, {.rescore = Rescore::int4}}) {
    RebuildFixture fixture(2500);
    const auto interrupt_rebuild = [&](bool should_throw) {
      const Monitor monitor(
          [&](const Progress& progress) {
            if (progress.phase != "copying" || progress.done == 0) return true;
            CHECK(progress.total == 2500);
            CHECK(progress.remaining_s > 0);
            CHECK(capture_error_text([&] { fixture.db.rebuild(); }).ends_with("is running"));
            return should_throw ? throw CallbackException() : false;
          },
          zero_interval);
      fixture.db.rebuild(options);
    };
    const std::size_t file_count = fixture.count_files();
    CHECK(capture_error_text([&] { interrupt_rebuild(false); }).starts_with("cancelled"));
    CHECK(fixture.count_files() == file_count);

    CHECK_THROWS_AS(interrupt_rebuild(true), CallbackException);
    fixture.db.close();
    fixture.db = Database::open(fixture.path);
    CHECK(!fixture.db.stats().unfinished.value_or(Unfinished{.is_migration = true}).is_migration);
    fixture.db.upsert({{1}, fixture.base[2]});
    fixture.db.remove(std::vector<Id>{1234});
    fixture.db.tune(fixture.queries.values);
    const auto expected = fixture.get_records();
    CHECK(fixture.db.rebuild(options).resumed_rows == 2046);
    CHECK(fixture.get_records() == expected);
    CHECK(!fixture.db.stats().unfinished);
    CHECK(fixture.db.stats().calibration.tuned_queries == 40);
    for (const auto& [name, bytes] : read_directory(fixture.path)) {
      CHECK(bytes.find("document 1234") == std::string::npos);
    }
    CHECK(fixture.db.verify().files == fixture.count_files());
  }
}

TEST_CASE("rebuild checks the free disk space, and resumes after a write error") {
  const TemporaryDirectory directory;
  SimulatedDisk disk(directory / "disk", {}, 1);
  Database db(std::make_unique<Handle>(directory / "disk/db", OpenOptions{.dim = dim},
                                       Environment{disk, false}));
  const Vectors base = make_embedding_vectors(500, dim, 1);
  add_rows(db, base);
  disk.free_bytes = 100'000;
  CHECK(capture_error_text([&] {
          db.rebuild();
        }).starts_with("io_error: the rebuild needs 1 MiB of free disk"));

  disk.free_bytes = 1 << 30;
  disk.on_operation = [](const SimulatedDisk::Operation& operation) {
    return operation.path.filename().string().starts_with("log-1-")
               ? SimulatedDisk::Outcome::fail
               : SimulatedDisk::Outcome::succeed;
  };
  CHECK(
      capture_error_text([&] { db.rebuild({.rescore = Rescore::int4}); }).starts_with("io_error"));
  CHECK(db.verify().files == read_directory(directory / "disk/db").size());

  disk.on_operation = [](const SimulatedDisk::Operation& operation) {
    return operation.path.filename().string().starts_with("segment-1-")
               ? SimulatedDisk::Outcome::fail
               : SimulatedDisk::Outcome::succeed;
  };
  CHECK(capture_error_text([&] { db.rebuild(); }).starts_with("io_error"));
  db.upsert({{500}, base[0]});
  disk.on_operation = [](const auto&) { return SimulatedDisk::Outcome::succeed; };
  CHECK(db.rebuild().resumed_rows == 500);
  CHECK(db.size() == 501);
}

TEST_CASE("a reader detects an epoch switch whose writer crashed before notifying it") {
  const TemporaryDirectory directory;
  const Path path = directory / "disk/db";
  SimulatedDisk disk(directory / "disk", {}, 1);
  std::optional<Database> db(
      std::make_unique<Handle>(path, OpenOptions{.dim = dim}, Environment{disk, false}));
  const Vectors base = make_embedding_vectors(50, dim, 1);
  add_rows(*db, base);
  const Database reader = Database::open(path, {.readonly = true});
  bool has_switched = false;
  disk.on_operation = [&](const SimulatedDisk::Operation& operation) {
    if (has_switched) return SimulatedDisk::Outcome::kill_process;
    has_switched = operation.type == SimulatedDisk::Operation::Type::rename &&
                   operation.path.filename() == "successor";
    return SimulatedDisk::Outcome::succeed;
  };
  CHECK(capture_error_text([&] { db->rebuild({.index_dim = 8}); }).starts_with("io_error"));
  db.reset();
  Database::open(path).upsert({{50}, base[0]});
  CHECK(reader.size() == 51);
  CHECK(reader.stats().index_dim == 8);
}

}  // namespace
}  // namespace bitsieve::test
