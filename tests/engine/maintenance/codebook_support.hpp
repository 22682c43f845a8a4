#pragma once

#include <algorithm>
#include <cmath>

#include "engine/snapshot/recovery.hpp"
#include "engine/write/create.hpp"
#include "tests/support/data.hpp"

/// Helpers for the tests of a codebook's scale and centroids.
namespace bitsieve::test {

inline constexpr std::size_t row_dim = 64;
/// The largest error of an int8 rescore vector, relative to its length.
inline constexpr double max_int8_error = 0.015;
inline const RebuildOptions lossy_rebuild{.allow_loss = true};

inline OpenOptions make_options(Metric metric, Originals originals) {
  return {
      .dim = row_dim, .metric = metric, .durability = Durability::process, .originals = originals};
}

inline Vectors make_vectors(std::size_t row_count, std::uint64_t seed, float factor,
                            float offset = 0) {
  Vectors vectors = make_gaussian_vectors(row_count, row_dim, seed);
  for (float& value : vectors.values) value = value * factor + offset;
  return vectors;
}

inline Vectors make_near_copies(std::span<const float> vector, std::size_t row_count, float noise) {
  Vectors copies = make_vectors(row_count, 99, noise);
  for (std::size_t i = 0; i < copies.values.size(); ++i) copies.values[i] += vector[i % row_dim];
  return copies;
}

inline double compute_norm(std::span<const float> vector) {
  return std::sqrt(compute_reference_score(Metric::dot, vector, vector));
}

inline Vectors read_vectors(const Database& db, std::size_t first_id, std::size_t row_count) {
  Vectors stored{row_dim};
  for (const auto& record : db.get(make_id_range(first_id, row_count)))
    stored.append(record.value().vector);
  return stored;
}

/// The largest distance of a stored row from `expected`, relative to that row's length.
inline double compute_max_error(const Database& db, const Vectors& expected,
                                std::size_t first_id = 0) {
  const Vectors stored = read_vectors(db, first_id, expected.size());
  double error = 0;
  for (std::size_t row = 0; row < expected.size(); ++row) {
    const double distance = compute_reference_score(Metric::l2, stored[row], expected[row]);
    if (distance != 0) error = std::max(error, distance / compute_norm(expected[row]));
  }
  return error;
}

/// Creates an empty database with the codebook that format 1 derived from a first batch of `row`.
/// The other centroids, up to `centroid_count`, are zero.
inline void create_with_first_centroid(const Path& path, const OpenOptions& options,
                                       std::span<const float> row, std::size_t centroid_count = 1) {
  Settings settings = make_settings(options);
  settings.database_id = 1;
  Codebook codebook(settings);
  codebook.set_scale(std::ldexp(1.0, -std::ilogb(compute_norm(row))));
  AlignedVector<float> centroid(codebook.get_padded_dim());
  codebook.project(row, centroid.data());
  codebook.append_centroid(centroid, 0);
  std::ranges::fill(centroid, 0.0F);
  for (std::uint32_t index = 1; index < centroid_count; ++index)
    codebook.append_centroid(centroid, index);
  ByteWriter bytes;
  codebook.save(0, centroid_count, bytes);

  std::filesystem::create_directory(path);
  const DatabaseDirectory directory =
      DatabaseDirectory(get_system_file_system(), path).with_settings(settings);
  Manifest manifest = Manifest::make_initial(settings);
  manifest.codebook = manifest.generation = 1;
  directory.write_single_section({FileKind::codebook, manifest.codebook}, bytes.get_bytes());
  create_epoch_files(directory, manifest, nullptr);
}

inline Snapshot read_saved_snapshot(const DatabaseDirectory& directory) {
  return Recovery(directory, GraphMemory::copied).get_snapshot();
}

inline Snapshot read_saved_snapshot(const Path& path) {
  return read_saved_snapshot(DatabaseDirectory(get_system_file_system(), path));
}

}  // namespace bitsieve::test
