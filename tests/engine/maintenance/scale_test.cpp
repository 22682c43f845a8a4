#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "engine/write/write_plan.hpp"
#include "tests/engine/maintenance/codebook_support.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t first_batch_id = 100'000;

TEST_CASE("upsert stores later rows to the usual precision after an extreme first batch") {
  const Vectors base = make_vectors(200, 1, 1);
  const Vectors query = make_vectors(1, 2, 1);
  Vectors with_outlier = make_vectors(40, 3, 1);
  for (float& value : with_outlier[5]) value *= 1e12F;
  for (const Metric metric : {Metric::l2, Metric::dot}) {
    for (const Vectors& first_batch :
         {make_vectors(1, 3, 1e-20F), make_vectors(50, 3, 1e-20F), make_vectors(1, 3, 1e20F),
          make_vectors(50, 3, 1e20F), make_vectors(1, 3, 1e6F), make_vectors(3, 3, 0),
          with_outlier}) {
      INFO(to_string(metric), " after ", first_batch.size(), " rows from ", first_batch.values[0]);
      const TemporaryDirectory directory;
      Database db = open_deterministic(directory / "db", make_options(metric, Originals::none));
      add_rows(db, first_batch, first_batch_id);
      for (std::size_t row = 0; row < base.size(); ++row)
        db.upsert({make_id_range(row, 1), base[row]});
      CHECK(compute_max_error(db, base) <= max_int8_error);
      CHECK(compute_max_error(db, first_batch, first_batch_id) <= max_int8_error);
      db.remove(make_id_range(first_batch_id, first_batch.size()));
      CHECK(db.search(query[0])[0].score ==
            doctest::Approx(compute_reference_scores(metric, base, query[0])[0]).epsilon(0.02));
    }
  }
}

TEST_CASE("search without originals scores a query of any length") {
  const Vectors base = make_vectors(100, 1, 1);
  for (const Metric metric : {Metric::l2, Metric::dot}) {
    const TemporaryDirectory directory;
    Database db = open_deterministic(directory / "db", make_options(metric, Originals::none));
    add_rows(db, base);
    for (const float factor : {1e-30F, 1e16F, 1e20F, 1e35F}) {
      INFO(to_string(metric), " at ", factor);
      const Vectors query = make_vectors(1, 2, factor);
      const double expected = compute_reference_scores(metric, base, query[0])[0];
      CHECK(db.search(query[0])[0].score / expected == doctest::Approx(1).epsilon(0.02));
      if (metric != Metric::l2) continue;
      CHECK(db.search_range(query[0], 0.9 * expected).size() == 0);
      CHECK(db.search_range(query[0], 2 * expected).size() == base.size());
    }
  }
}

TEST_CASE("upsert without originals rejects a batch with a length out of range") {
  for (const auto& [metric, factor] : {std::pair{Metric::l2, 1e30F},
                                       {Metric::l2, 1e-30F},
                                       {Metric::dot, 1e30F},
                                       {Metric::dot, 1e-36F}}) {
    const TemporaryDirectory directory;
    Database db = open_deterministic(directory / "db", make_options(metric, Originals::none));
    Vectors batch = make_vectors(3, 1, 1);
    for (float& value : batch[2]) value *= factor;
    add_rows(db, make_vectors(10, 2, 1), 10);
    const auto files = read_directory(directory / "db");
    const std::string error = capture_error_text([&] { add_rows(db, batch); });
    CHECK(error.starts_with("invalid_argument: row 2: the vector has length "));
    CHECK(error.contains("rebuild with originals"));
    CHECK(read_directory(directory / "db") == files);

    db.rebuild({.originals = Originals::fp32});
    add_rows(db, batch);
    CHECK(compute_max_error(db, batch) == 0);
    // The row that is out of range prevents neither a rebuild nor a dry run.
    db.rebuild({.originals = Originals::none, .dry_run = true});
    db.rebuild({.originals = Originals::none, .allow_loss = true});
    CHECK(db.size() == 13);
    CHECK(compute_max_error(db, make_vectors(10, 2, 1), 10) <= 2 * max_int8_error);
  }
}

TEST_CASE("WritePlan fails only the request that has a length out of range") {
  const TemporaryDirectory directory;
  open_deterministic(directory / "db", make_options(Metric::l2, Originals::none)).close();
  const Snapshot snapshot = read_saved_snapshot(directory / "db");
  const Vectors ordinary_vectors = make_vectors(1, 1, 1);
  const Vectors huge_vectors = make_vectors(1, 1, 1e30F);
  const std::array batches{Batch{{1}, ordinary_vectors[0]}, Batch{{1}, huge_vectors[0]},
                           Batch{{2}, ordinary_vectors[0]}};
  std::array requests{WriteRequest{&batches[0]}, WriteRequest{&batches[1]},
                      WriteRequest{&batches[2]}};
  const WritePlan plan(*snapshot.rows, std::array{&requests[0], &requests[1], &requests[2]});
  CHECK(bool(requests[1].error));
  REQUIRE(plan.new_rows.size() == 2);
  CHECK(plan.new_rows[0].request == &requests[0]);
  CHECK(plan.new_rows[1].request == &requests[2]);
}

TEST_CASE("rebuild replaces an extreme scale of format 1") {
  const Vectors first_batch = make_vectors(1, 3, 1e-20F);
  const Vectors base = make_vectors(100, 1, 1);
  for (const Metric metric : {Metric::l2, Metric::dot}) {
    for (const Originals originals : {Originals::none, Originals::fp32}) {
      INFO(to_string(metric), " with ", to_string(originals));
      const TemporaryDirectory directory;
      create_with_first_centroid(directory / "db", make_options(metric, originals), first_batch[0]);
      Database db = open_deterministic(directory / "db");
      add_rows(db, first_batch, first_batch_id);
      if (originals == Originals::none) {
        CHECK(capture_error_text([&] {
                add_rows(db, base);
              }).starts_with("invalid_argument: row 0: "));
        db.rebuild(lossy_rebuild);
        add_rows(db, base);
      } else {
        add_rows(db, base);
        CHECK_FALSE(db.rebuild({.originals = Originals::none, .allow_loss = true}).kept_graph);
      }
      CHECK(compute_max_error(db, base) <= max_int8_error);
      CHECK(compute_max_error(db, first_batch, first_batch_id) <= max_int8_error);
    }
  }
}

TEST_CASE("rebuild and repair keep rows at both ends of the range") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", make_options(Metric::l2, Originals::none));
  Vectors base = make_vectors(10, 1, 1);
  add_rows(db, base);
  base.append(make_vectors(300, 2, 1e-12F).values);
  base.append(make_vectors(10, 3, 1e14F).values);
  add_rows(db, base);
  db.rebuild(lossy_rebuild);
  CHECK(compute_max_error(db, base) <= 2 * max_int8_error);
  db.close();
  CHECK(Database::repair(directory / "db", directory / "repaired").rows_saved == base.size());
  CHECK(compute_max_error(Database::open(directory / "repaired"), base) <= 2 * max_int8_error);
}

TEST_CASE("a migration rejects a length out of range before it writes to either epoch") {
  const TemporaryDirectory directory;
  Database db = open_deterministic(directory / "db", make_options(Metric::l2, Originals::none));
  const Vectors base = make_vectors(2, 1, 1);
  const Vectors huge_vectors = make_vectors(1, 1, 1e30F);
  add_rows(db, base);
  Migration migration = db.migrate({.dim = row_dim});
  migration.put(migration.pending(1), base[0]);
  const Pending last_rows = migration.pending(1);
  CHECK(capture_error_text([&] {
          migration.put(last_rows, huge_vectors[0]);
        }).starts_with("invalid_argument: row 0: "));
  CHECK(capture_error_text([&] {
          db.upsert({{7}, base[0], {}, {}, huge_vectors[0]});
        }).starts_with("invalid_argument: row 0: "));
  CHECK(db.size() == 2);
  migration.put(last_rows, base[1]);
  migration.commit();
  CHECK(compute_max_error(db, base) <= max_int8_error);
}

}  // namespace
}  // namespace bitsieve::test
