#include <doctest/doctest.h>

#include "tests/engine/maintenance/codebook_support.hpp"
#include "tests/support/inspected_database.hpp"

namespace bitsieve::test {
namespace {

/// Enough rows for a write to fit new centroids.
constexpr std::size_t topic_batch_size = 600;

/// Returns rows of `topic_count` tight clusters, whose radius is 5% of their norm.
Vectors make_topic_batch(std::size_t topic_count, std::uint64_t seed) {
  const Vectors centres = make_vectors(topic_count, 1000 + seed, 20);
  Vectors vectors = make_vectors(topic_batch_size, seed, 1);
  for (std::size_t i = 0; i < vectors.values.size(); ++i)
    vectors.values[i] += centres.values[i % centres.values.size()];
  return vectors;
}

/// Returns the fraction of the rows of `batch`, with ids from `first_id`, whose centroid is within
/// twice the radius of their cluster.
double measure_fitted_fraction(const InspectedDatabase& db, const Vectors& batch,
                               std::size_t first_id) {
  const auto codebook = db.get_snapshot()->vector_index.codebook;
  AlignedVector<float> point(codebook->get_padded_dim());
  double fitted_count = 0;
  for (std::size_t row = 0; const Id& id : make_id_range(first_id, batch.size())) {
    const float norm = codebook->project(batch[row++], point.data());
    const std::span centroid(codebook->get_centroid(db.get_row_centroid(id)), point.size());
    fitted_count += compute_reference_score(Metric::l2, point, centroid) < 0.1 * norm ? 1 : 0;
  }
  return fitted_count / static_cast<double>(batch.size());
}

TEST_CASE("a sliding window of 400 topics does not exhaust the centroids") {
  constexpr std::size_t window_days = 3;
  for (const Originals originals : {Originals::fp32, Originals::none}) {
    const TemporaryDirectory directory;
    OpenOptions options = make_options(Metric::l2, originals);
    options.write_buffer_bytes = 256 << 10;
    InspectedDatabase db(directory / "db", options);
    const InspectedDatabase reader(directory / "db", {.readonly = true});
    for (std::size_t day = 0; day < 25; ++day) {
      INFO(to_string(originals), ", day ", day);
      const Vectors batch = make_topic_batch(16, day);
      const std::size_t first_id = day * topic_batch_size;
      add_rows(db, batch, first_id);
      if (day >= window_days)
        db.remove(make_id_range(first_id - window_days * topic_batch_size, topic_batch_size));
      for (const InspectedDatabase* handle : {&std::as_const(db), &reader}) {
        CHECK(measure_fitted_fraction(*handle, batch, first_id) >= 0.75);
        CHECK(compute_max_error(*handle, batch, first_id) < max_int8_error);
        CHECK(handle->search(batch[5], {.ef = 40})[0].id == make_id_range(first_id + 5, 1)[0]);
        CHECK(handle->get_snapshot()->vector_index.codebook->size() < 200);
      }
      if (day % 7 != 6) continue;
      db.close();
      db = InspectedDatabase(directory / "db", options);
    }
    CHECK(db.verify().rows == window_days * topic_batch_size);
  }
}

TEST_CASE("a cursor decodes deleted rows without originals while new topics get centroids") {
  for (const bool uses_reader : {false, true}) {
    INFO("uses_reader ", uses_reader);
    const TemporaryDirectory directory;
    InspectedDatabase db(directory / "db", make_options(Metric::l2, Originals::none));
    const Database reader = Database::open(directory / "db", {.readonly = true});
    const Vectors deleted_rows = make_topic_batch(8, 0);
    add_rows(db, deleted_rows);
    db.checkpoint();
    std::optional<Cursor> cursor = uses_reader ? reader.scan() : db.scan();
    // Without other rows, `compact` would replace the codebook.
    add_rows(db, make_topic_batch(2, 100), 1000);
    const auto codebook = db.get_snapshot()->vector_index.codebook;
    const auto replace_all_rows = [&](std::uint64_t seed) {
      db.remove(make_id_range(0, topic_batch_size));
      db.compact();
      const Vectors batch = make_topic_batch(8, seed);
      add_rows(db, batch);
      CHECK(compute_max_error(reader, batch) < max_int8_error);
    };
    for (std::uint64_t seed = 1; seed <= 3; ++seed) replace_all_rows(seed);

    const std::vector<Record> records = cursor->next(topic_batch_size + 1);
    CHECK(records.size() == topic_batch_size);
    double max_error = 0;
    for (const Record& record : records) {
      const auto expected = deleted_rows[std::get<std::int64_t>(record.id)];
      max_error = std::max(max_error, compute_reference_score(Metric::l2, record.vector, expected) /
                                          compute_norm(expected));
    }
    CHECK(max_error < max_int8_error);

    cursor.reset();
    replace_all_rows(4);
    REQUIRE(db.get_snapshot()->vector_index.codebook == codebook);
    CHECK(codebook->get_write_count() >= codebook->size() + 8);  // Indexes were reused.
  }
}

TEST_CASE("repair reports rows as lost if the log record of their reused centroid is corrupt") {
  const TemporaryDirectory directory;
  InspectedDatabase db(directory / "db",
                       {.dim = row_dim, .metric = Metric::l2, .originals = Originals::none});
  const Vectors kept_rows = make_topic_batch(4, 0);
  add_rows(db, kept_rows);
  add_rows(db, make_topic_batch(8, 1), 1000);
  db.remove(make_id_range(1000, topic_batch_size));
  db.compact();
  // The centroids are freed by the first reordering after no file has the deleted rows.
  db.upsert({{0}, kept_rows[0]});
  db.compact();
  // This write runs any pending checkpoint, which would otherwise save the new centroids.
  db.upsert({{1}, kept_rows[1]});
  const std::size_t centroid_count = db.get_snapshot()->vector_index.codebook->size();

  // The first write has the centroids that the second uses.
  const Vectors new_rows = make_topic_batch(4, 2);
  Batch batch{make_id_range(2000, topic_batch_size), new_rows.values};
  batch.documents.resize(topic_batch_size, "MARKER");
  db.upsert(batch);
  const std::vector<Id> dependent_ids = make_id_range(3000, 20);
  Vectors dependent_rows{row_dim};
  dependent_rows.append(new_rows.get_rows(0, dependent_ids.size()));
  db.upsert({dependent_ids, dependent_rows.values});
  for (const Id& id : dependent_ids) REQUIRE(db.get_row_centroid(id) < centroid_count);
  REQUIRE(measure_fitted_fraction(db, dependent_rows, 3000) == 1);

  auto files = read_directory(directory / "db");
  write_directory(directory / "intact", files);
  CHECK(Database::repair(directory / "intact", directory / "copy").lost_ids.empty());
  CHECK(compute_max_error(Database::open(directory / "copy"), new_rows, 2000) < 2 * max_int8_error);

  for (auto& [name, bytes] : files) {
    if (name.starts_with("log")) bytes.at(bytes.find("MARKER")) = 'm';
  }
  write_directory(directory / "corrupt", files);
  const RepairReport report = Database::repair(directory / "corrupt", directory / "repaired");
  CHECK(report.lost_ids == dependent_ids);
  CHECK(!report.problems.empty());
  const Database repaired = Database::open(directory / "repaired");
  CHECK(repaired.size() == kept_rows.size());
  CHECK(compute_max_error(repaired, kept_rows) < 2 * max_int8_error);
}

}  // namespace
}  // namespace bitsieve::test
