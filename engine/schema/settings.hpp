#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bitsieve/reports.hpp"
#include "engine/base/bytes.hpp"
#include "engine/quantize/encoding.hpp"

namespace bitsieve {

/// The settings that are constant during one epoch of a database. An epoch begins at creation, at a
/// rebuild or at a migration. Every file that contains rows stores a copy, so that a repair can
/// recover the rows without the manifest.
struct Settings : Encoding {
  /// Distinguishes this epoch's files from those of every other database and epoch.
  std::uint64_t database_id = 0;
  std::uint64_t epoch = 0;
  /// Identifies the rebuild request that created this epoch, or is 0 if no rebuild created it.
  std::uint64_t rebuild_fingerprint = 0;
  /// The maximum number of links of a graph node. 0 selects the default.
  std::size_t degree = 0;
  std::optional<std::string> model{};

  bool operator==(const Settings&) const = default;

  /// Returns whether a migration, and not a rebuild, created this epoch. Requires `epoch > 0`.
  bool is_migration_epoch() const { return rebuild_fingerprint == 0; }

  /// Returns the epoch that the latest migration began, or 0. A migration sets `rotation_seed` to
  /// its epoch plus 1, and a rebuild preserves the seed.
  std::uint64_t get_model_version() const {
    return rebuild_fingerprint == 0 ? epoch : rotation_seed - 1;
  }

  void save(ByteWriter& out) const;
  static Settings load(ByteReader& in);
};

/// Returns the settings of a new database. `options.dim` must be set.
Settings make_settings(const OpenOptions& options);

/// Returns `current` with the next epoch number and a new `database_id`, so that the files of both
/// epochs can share a directory.
Settings make_next_epoch_settings(const Settings& current);

/// Cumulative state of all writes so far. Each commit record stores the updated values.
struct CommitCounters {
  IdKind id_kind = IdKind::unset;
  /// Greater than every integer id ever written.
  std::uint64_t next_id = 0;
  /// The exclusive upper bound of the row ids allocated so far.
  std::uint64_t row_id_limit = 0;
  /// The number of rows ever written plus the number ever removed. It measures the age of a
  /// calibration.
  std::uint64_t change_count = 0;

  bool operator==(const CommitCounters&) const = default;

  void save(ByteWriter& out) const;
  static CommitCounters load(ByteReader& in);
};

}  // namespace bitsieve
