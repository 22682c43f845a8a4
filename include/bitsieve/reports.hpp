#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bitsieve/export.h"
#include "bitsieve/options.hpp"
#include "bitsieve/rows.hpp"

namespace bitsieve {

/// The type of a database's ids. It is `unset` until the first row is written.
enum class IdKind : std::uint8_t { unset, integer, string };

/// The bytes in each storage tier, including deleted rows that are not yet reclaimed.
struct TierBytes {
  /// `codes` and `links` are in memory.
  std::size_t codes = 0;
  std::size_t links = 0;
  /// The remaining tiers are in the segments and the log.
  std::size_t rescore = 0;
  std::size_t originals = 0;
  /// String ids, documents and metadata.
  std::size_t text = 0;
  std::size_t metadata_index = 0;
};

/// Statistics of the queries that this handle has run.
struct QueryStats {
  std::size_t count = 0;
  /// Latency percentiles, each accurate to within 5%.
  double p50_us = 0;
  double p95_us = 0;
  double p99_us = 0;
  /// Page faults per query, measured on a sample. A major fault requires a disk read.
  double major_faults = 0;
  double minor_faults = 0;
  /// The fraction of hits that a ranking by 1-bit codes alone would have missed.
  double promoted_share = 0;
};

/// The measured recall@k of a graph search with the beam width `ef`.
struct RecallPoint {
  std::size_t k = 0;
  std::size_t ef = 0;
  double recall = 0;
};

struct CalibrationStats {
  /// The row count at calibration. 0 if the database is not calibrated, in which case searches
  /// scan.
  std::size_t rows = 0;
  /// The number of `tune` queries that the calibration used. 0 means that it used stored rows.
  std::size_t tuned_queries = 0;
  std::vector<RecallPoint> points{};
};

/// A rebuild or migration that has begun, and is neither finished nor abandoned.
struct Unfinished {
  bool is_migration = false;
  std::size_t dim = 0;
  std::optional<std::string> model{};
  std::size_t disk_bytes = 0;
  Metric metric = Metric::cosine;
};

/// The settings of a database, and the state that the validation of a write depends on.
struct DatabaseSettings {
  std::size_t dim = 0;
  Metric metric = Metric::cosine;
  /// The fields from `index_dim` to `model` are as in `Stats`.
  std::size_t index_dim = 0;
  std::optional<Reduce> reduce{};
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  std::optional<std::size_t> degree{};
  std::optional<std::string> model{};
  /// Changes when a migration commits. See `WriteOptions::expected_model`.
  std::uint64_t model_version = 0;
  IdKind id_kind = IdKind::unset;
  std::optional<std::int64_t> next_id{};
};

struct Stats {
  std::size_t rows = 0;
  std::size_t dim = 0;
  Metric metric = Metric::cosine;
  std::size_t index_dim = 0;
  /// Absent if `index_dim` is `dim`.
  std::optional<Reduce> reduce{};
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  /// Absent if the database uses the default degree.
  std::optional<std::size_t> degree{};
  std::optional<std::string> model{};
  IdKind id_kind = IdKind::unset;
  /// Greater than every integer id ever written, and at least 0. Absent once the maximum id is
  /// used.
  std::optional<std::int64_t> next_id{};
  /// The number of rows that are not yet linked into the graph, and that queries therefore scan.
  std::size_t unlinked_rows = 0;
  /// `unlinked_rows` plus the number of graph nodes, including those of deleted rows.
  std::size_t slots = 0;
  std::size_t centroids = 0;
  std::size_t segments = 0;
  /// The memory of the codes, the links and upper layers of the graph, the tables that locate rows,
  /// the in-memory parts of the metadata index, the write buffers, and the rescore vectors held
  /// under `rescore_memory_bytes`.
  std::size_t memory_bytes = 0;
  std::size_t disk_bytes = 0;
  /// The instruction set in use, such as "avx2".
  std::string kernels{};
  TierBytes tier_bytes{};
  QueryStats queries{};
  CalibrationStats calibration{};
  std::optional<Unfinished> unfinished{};
  /// The message of a failure of this handle's background linking, checkpoints, compaction or
  /// calibration. It is cleared when a retry succeeds.
  std::optional<std::string> background_error{};
};

struct VerifyReport {
  std::size_t files = 0;
  std::size_t rows = 0;
  /// The number of rows that no graph search can reach. `compact` relinks them.
  std::size_t unreachable_rows = 0;
};

struct RepairReport {
  std::size_t rows_saved = 0;
  /// The ids of the rows that are known to be missing from the new database.
  std::vector<Id> lost_ids{};
  /// One line for each corrupt file or part of a file, with the data that may have been lost.
  std::vector<std::string> problems{};
};

/// Each overload returns the fields of its argument as one JSON object.
BITSIEVE_API std::string to_json(const DatabaseSettings& settings);
BITSIEVE_API std::string to_json(const Stats& stats);
/// Returns a JSON object that maps each token's key to its value.
BITSIEVE_API std::string to_json(const std::vector<ResumeToken>& tokens);
BITSIEVE_API std::string to_json(const CalibrationStats& stats);
BITSIEVE_API std::string to_json(const VerifyReport& report);
BITSIEVE_API std::string to_json(const RepairReport& report);

}  // namespace bitsieve
