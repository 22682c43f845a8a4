#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "engine/write/write_plan.hpp"
#include "tests/engine/maintenance/codebook_support.hpp"

namespace bitsieve::test {
namespace {

/// The highest cosine of a saved centroid with `secret`, both taken relative to `offset`.
double compute_max_centroid_cosine(const Snapshot& snapshot, std::span<const float> secret,
                                   float offset = 0) {
  const Codebook& codebook = *snapshot.vector_index.codebook;
  std::vector<float> centered_secret(secret.begin(), secret.end());
  for (float& value : centered_secret) value -= offset;
  double max_cosine = 0;
  for (std::size_t index = 0; index < codebook.size(); ++index) {
    if (codebook.is_zero(index)) continue;
    std::vector<float> point(codebook.get_centroid(index),
                             codebook.get_centroid(index) + codebook.get_padded_dim());
    std::vector<float> vector(row_dim);
    codebook.restore(point.data(), 1, vector.data());
    for (float& value : vector) value -= offset;
    max_cosine =
        std::max(max_cosine, compute_reference_score(Metric::cosine, vector, centered_secret));
  }
  return max_cosine;
}

/// Unrelated directions in 64 dimensions have a cosine with a standard deviation of 0.125.
constexpr double max_unrelated_cosine = 0.5;
constexpr std::size_t secret_id = 100'000;

TEST_CASE("compact erases a centroid that reproduces a deleted row") {
  struct Scenario {
    const char* name;
    std::size_t copy_count;
    float noise;
    bool is_first_batch;
    bool is_format_1;
  };
  const Vectors secret = make_vectors(1, 7, 1);
  const Vectors base = make_vectors(600, 1, 1);
  const Vectors queries = make_vectors(5, 2, 1);
  for (const Metric metric : {Metric::cosine, Metric::dot, Metric::l2}) {
    for (const Scenario& scenario : {Scenario{"one first row", 1, 0, true, false},
                                     {"three first rows", 3, 0.3F, true, false},
                                     {"first copies", 50, 0, true, false},
                                     {"later near-copies", 550, 0.05F, false, false},
                                     {"one first row in format 1", 1, 0, true, true}}) {
      INFO(to_string(metric), ", ", std::string(scenario.name));
      const TemporaryDirectory directory;
      const Path path = directory / "db";
      const OpenOptions options = make_options(metric, Originals::fp32);
      if (scenario.is_format_1) create_with_first_centroid(path, options, secret[0]);
      Database db = open_deterministic(path, options);
      if (!scenario.is_first_batch) add_rows(db, base);
      add_rows(db, make_near_copies(secret[0], scenario.copy_count, scenario.noise), secret_id);
      if (scenario.is_first_batch) add_rows(db, base);
      const Database reader = Database::open(path, {.readonly = true});
      REQUIRE(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0]) > 0.9);

      db.remove(make_id_range(secret_id, scenario.copy_count));
      db.compact();
      CHECK(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0]) <
            max_unrelated_cosine);
      CHECK(read_saved_snapshot(path).rows->get_settings().epoch == 0);
      CHECK(db.verify().rows == base.size());
      CHECK(compute_mean_recall(db, base, queries, {.exact = true}) == 1);
      CHECK(compute_mean_recall(reader, base, queries, {}) >= 0.97);
    }
  }
}

TEST_CASE("compact erases the first centroid of data far from the origin and keeps the precision") {
  constexpr float offset = 10'000;
  const Vectors secret = make_vectors(1, 7, 1, offset);
  const Vectors base = make_vectors(300, 1, 1, offset);
  for (const bool is_format_1 : {false, true}) {
    const TemporaryDirectory directory;
    const Path path = directory / "db";
    const OpenOptions options = make_options(Metric::l2, Originals::none);
    if (is_format_1) create_with_first_centroid(path, options, secret[0]);
    Database db = open_deterministic(path, options);
    add_rows(db, secret, secret_id);
    for (std::size_t row = 0; row < base.size(); ++row)
      db.upsert({make_id_range(row, 1), base[row]});
    REQUIRE(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0], offset) > 0.99);
    const Vectors before = read_vectors(db, 0, base.size());
    db.remove(make_id_range(secret_id, 1));
    db.compact();
    db.close();
    db = open_deterministic(path);
    CHECK(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0], offset) <
          max_unrelated_cosine);
    CHECK(compute_max_error(db, base) * offset <= 2 * max_int8_error);
    // Rounding every row a second time would double the squared error.
    const auto sum_squared_errors = [&](const Vectors& stored) {
      return std::pow(compute_reference_score(Metric::l2, stored.values, base.values), 2);
    };
    CHECK(sum_squared_errors(read_vectors(db, 0, base.size())) < 1.3 * sum_squared_errors(before));
  }
}

TEST_CASE("compact encodes no row again if the centroids are supported") {
  for (const Metric metric : {Metric::cosine, Metric::l2}) {
    const TemporaryDirectory directory;
    Database db = open_deterministic(directory / "db", make_options(metric, Originals::none));
    add_rows(db, make_embedding_vectors(3000, row_dim, 1));
    db.remove(make_id_range(0, 1500));
    const std::uint64_t change_count =
        read_saved_snapshot(directory / "db").rows->counters.change_count;
    db.compact();
    CHECK(read_saved_snapshot(directory / "db").rows->counters.change_count == change_count);
  }
}

TEST_CASE("compact leaves no centroid once every row is deleted") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", make_options(Metric::l2, Originals::none));
  add_rows(db, make_vectors(100, 1, 1e-30F));
  db.remove(make_id_range(0, 100));
  db.compact();
  CHECK(read_saved_snapshot(directory / "db").vector_index.codebook->size() == 0);
  const Vectors base = make_vectors(100, 1, 1e30F);
  add_rows(db, base);
  CHECK(compute_max_error(db, base) <= max_int8_error);
}

TEST_CASE("compact erases centroids in both epochs of a migration") {
  const TemporaryDirectory directory;
  const Vectors secret = make_vectors(1, 7, 1);
  const Vectors base = make_vectors(100, 1, 1);
  Database db = open_deterministic(directory / "db", make_options(Metric::cosine, Originals::fp32));
  Migration migration = db.migrate({.dim = row_dim});
  db.upsert({make_id_range(secret_id, 1), secret.values, {}, {}, secret.values});
  db.upsert({make_id_range(0, base.size()), base.values, {}, {}, base.values});
  db.remove(make_id_range(secret_id, 1));
  db.compact();
  const DatabaseDirectory current_epoch(get_system_file_system(), directory / "db");
  for (const DatabaseDirectory& epoch : {current_epoch, current_epoch.with_pending_manifest()}) {
    CHECK(compute_max_centroid_cosine(read_saved_snapshot(epoch), secret[0]) <
          max_unrelated_cosine);
  }
  CHECK(migration.remaining() == 0);
}

TEST_CASE("compact rebuilds if the codebook lacks the capacity for replacement centroids") {
  constexpr float offset = 100;
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  const Vectors secret = make_vectors(1, 7, 1, offset);
  const Vectors base = make_vectors(20, 1, 1, offset);
  const OpenOptions options = make_options(Metric::l2, Originals::none);
  create_with_first_centroid(path, options, secret[0], max_centroids);
  Database db = open_deterministic(path);
  add_rows(db, secret, secret_id);
  add_rows(db, base);
  db.remove(make_id_range(secret_id, 1));
  Migration migration = db.migrate({.dim = row_dim});
  CHECK(capture_error_text([&] { db.compact(); }).contains("needs a rebuild: a migration is"));
  migration.abort();
  db.compact();
  CHECK(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0], offset) <
        max_unrelated_cosine);
  CHECK(compute_max_error(db, base) * offset <= 2 * max_int8_error);
}

TEST_CASE("no centroid is fitted to a deleted row, or dominated by copies in the first batch") {
  const Vectors secret = make_vectors(1, 7, 1);
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", make_options(Metric::cosine, Originals::fp32));
  Vectors first_batch = make_near_copies(secret[0], 100, 0.05F);
  first_batch.append(make_vectors(500, 1, 1).values);
  add_rows(db, first_batch);
  db.remove(make_id_range(0, 100));
  add_rows(db, make_near_copies(secret[0], 100, 0), secret_id);
  db.remove(make_id_range(secret_id, 100));
  db.compact();
  for (std::size_t batch = 0; batch < 12; ++batch) {
    add_rows(db, make_vectors(50, 10 + batch, 1), 1000 + 50 * batch);
  }
  CHECK(compute_max_centroid_cosine(read_saved_snapshot(directory / "db"), secret[0]) <
        max_unrelated_cosine);
}

TEST_CASE("WritePlan skips a row that changed after compaction read it") {
  const TemporaryDirectory directory;
  const Vectors base = make_vectors(5, 1, 1);
  Database db = open_deterministic(directory / "db", make_options(Metric::l2, Originals::fp32));
  add_rows(db, base);
  const Batch batch{make_id_range(0, 5), base.values};
  const std::vector<ReencodedRow> reencoded(5);
  WriteRequest reencode_request{.batch = &batch, .reencoded = reencoded};
  const Snapshot before = read_saved_snapshot(directory / "db");
  for (const Id& id : batch.ids)
    reencode_request.versions.push_back(before.rows->get_version(before.rows->find(id)));

  db.upsert({{0}, base[1]});
  db.remove(make_id_range(1, 1));
  const Batch overwrite{{2}, base[0]};
  const auto removals = make_id_range(3, 1);
  WriteRequest concurrent_request{.batch = &overwrite, .removals = removals};
  const Snapshot after = read_saved_snapshot(directory / "db");
  const WritePlan plan(*after.rows, std::array{&concurrent_request, &reencode_request});
  REQUIRE(plan.new_rows.size() == 2);
  CHECK(plan.new_rows[0].request == &concurrent_request);
  CHECK(plan.new_rows[1].index == 4);
}

TEST_CASE("compact loses no concurrent write while it encodes rows again") {
  const TemporaryDirectory directory;
  const Path path = directory / "db";
  const Vectors secret = make_vectors(1, 7, 1);
  Vectors expected = make_vectors(3000, 1, 1);
  const OpenOptions options = make_options(Metric::l2, Originals::fp32);
  create_with_first_centroid(path, options, secret[0]);
  Database db = Database::open(path, options);
  add_rows(db, secret, secret_id);
  add_rows(db, expected);
  db.remove(make_id_range(secret_id, 1));
  {
    const std::jthread writer([&](const std::stop_token& stop) {
      for (std::size_t row = 0; row < expected.size() && !stop.stop_requested(); row += 3) {
        expected[row][0] += 1;
        db.upsert({make_id_range(row, 1), expected[row]});
      }
    });
    db.compact();
  }
  CHECK(compute_max_error(db, expected) == 0);
  CHECK(compute_mean_recall(Database::open(path, {.readonly = true}), expected,
                            make_vectors(20, 2, 1), {.exact = true}) == 1);
  CHECK(compute_max_centroid_cosine(read_saved_snapshot(path), secret[0]) < max_unrelated_cosine);
}

}  // namespace
}  // namespace bitsieve::test
