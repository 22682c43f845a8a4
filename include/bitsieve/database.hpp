#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "bitsieve/cursor.hpp"
#include "bitsieve/error.hpp"
#include "bitsieve/evaluation.hpp"
#include "bitsieve/export.h"
#include "bitsieve/hits.hpp"
#include "bitsieve/migration.hpp"
#include "bitsieve/options.hpp"
#include "bitsieve/progress.hpp"
#include "bitsieve/rebuild.hpp"
#include "bitsieve/reports.hpp"
#include "bitsieve/rows.hpp"
#include "bitsieve/sizing.hpp"

namespace bitsieve {

class Handle;

/// A handle to a database: a directory of vectors with their documents and metadata.
///
/// A handle is thread-safe. Every call sees only complete batches, including all that were
/// committed before it began. After `fork`, the child may only destroy an inherited handle, and
/// must open its own. A handle accesses only the directory that it opened, and throws
/// `stale_handle` once that is deleted, moved or replaced. Every failure throws `Error`.
class BITSIEVE_API Database {
 public:
  /// Opens the database at `path`, or creates it if `options.dim` is set. Only one handle, in any
  /// process, may be open for writing; opening a second throws `locked`.
  static Database open(const std::filesystem::path& path, const OpenOptions& options = {});

  /// Reads only the manifest, so `id_kind` and `next_id` are those of the last checkpoint. Throws
  /// `not_found` if there is no database at `path`.
  static DatabaseSettings read_settings(const std::filesystem::path& path);

  /// Copies every readable row of the corrupt database at `source` into a new database at
  /// `destination`, and builds a new graph. It does not modify `source`.
  static RepairReport repair(const std::filesystem::path& source,
                             const std::filesystem::path& destination);

  explicit Database(std::shared_ptr<Handle> handle);
  Database(Database&& other) noexcept;
  Database& operator=(Database&& other) noexcept;
  /// Closes the database and ignores errors. Call `close` first to detect them.
  ~Database();

  /// Inserts the rows of `batch`, replacing any with the same ids. On return they are durable and
  /// searchable. One invalid row rejects the whole batch, and `Error::row` gives its index.
  void upsert(const Batch& batch, const WriteOptions& options = {});

  /// Like `upsert`, for a batch with empty `ids`. Returns the ids that it allocates: consecutive
  /// integers, or UUIDs in a database of string ids. It allocates them inside the commit, so it
  /// never replaces a row.
  std::vector<Id> insert_rows(Batch batch, const WriteOptions& options = {});

  /// Throws the error that `upsert` would throw for this batch's contents, and writes nothing.
  void validate_batch(const Batch& batch) const;

  /// Returns the stored resume tokens, sorted by key. Checkpoints, backups, repairs, rebuilds and
  /// migrations preserve them.
  std::vector<ResumeToken> list_resume_tokens() const;
  /// Durably removes the token with this `key`, if there is one.
  void remove_resume_token(std::string_view key);

  /// Atomically deletes the rows with these `ids`, and returns their count. Unknown ids are
  /// ignored.
  std::size_t remove(std::span<const Id> ids);

  /// Atomically deletes the rows that match the filter `where` (see `SearchOptions::where`), and
  /// returns their count. An empty filter throws `invalid_argument`.
  std::size_t remove_where(std::string_view where);

  /// Returns one entry for each of `ids`, in order, which is `nullopt` if the row does not exist.
  std::vector<std::optional<Record>> get(std::span<const Id> ids) const;
  bool contains(const Id& id) const;
  std::size_t size() const;
  std::size_t dim() const;

  /// `count` counts, and `scan` iterates over, the rows that match the filter `where`. A cursor
  /// reads a snapshot, so later writes do not affect it.
  std::size_t count(std::string_view where = {}) const;
  Cursor scan(std::string_view where = {}) const;

  /// Returns exactly min(k, matching rows) distinct hits.
  Hits search(std::span<const float> query, const SearchOptions& options = {}) const;

  /// Searches for each vector of `queries`, which is in row-major order, on one snapshot.
  std::vector<Hits> search_batch(std::span<const float> queries,
                                 const SearchOptions& options = {}) const;

  /// Returns the rows whose score is at least `threshold` under cosine and dot, or at most
  /// `threshold` under l2.
  Hits search_range(std::span<const float> query, double threshold,
                    const RangeOptions& options = {}) const;

  /// Returns the nearest neighbours of the row `id`, excluding that row. Throws `not_found` if the
  /// row does not exist.
  Hits similar(const Id& id, const SearchOptions& options = {}) const;

  /// Returns the connected components, of two or more rows, formed by the pairs that score
  /// `threshold` or better. Ids are sorted within a group, and groups by their first id.
  std::vector<std::vector<Id>> duplicates(double threshold, std::string_view where = {}) const;

  /// Calibrates `SearchOptions::recall` on `queries`, for workloads whose queries are distributed
  /// differently from the stored rows. Up to 1,000 of them are stored, and reused for recalibration
  /// when the data changes. Empty `queries` restores the calibration on stored rows.
  CalibrationStats tune(std::span<const float> queries, std::size_t k = 10);

  /// Measures the recall and latency of a search, with exact search as the ground truth.
  Evaluation evaluate(const EvaluateOptions& options = {}) const;

  /// Evaluates index dimensions, precisions and beam widths on a sample, in a temporary directory.
  Sweep sweep(const SweepOptions& options = {}) const;

  /// Changes the index's dimension, precision or degree. Searches and writes continue meanwhile,
  /// and the switch to the new index is atomic. If a `Monitor` cancels the rebuild, or it misses
  /// `min_recall`, its files are removed. After any other interruption, the same call resumes it.
  RebuildReport rebuild(const RebuildOptions& options = {});

  /// Starts a migration to new embeddings, or resumes the one in progress, even after a restart.
  Migration migrate(const MigrateOptions& options);

  /// Removes the files of an interrupted rebuild or of a migration, if there are any.
  void abandon();

  /// Returns the current settings. Unlike `stats`, it takes constant time.
  DatabaseSettings get_settings() const;

  Stats stats() const;

  /// Links every row into the graph and moves the log into a segment. It also runs automatically.
  void checkpoint();

  /// Runs a checkpoint that also removes every deleted row from the files and the graph.
  void compact();

  /// Reads every file in full, and checks checksums, ids and the graph. Throws `corruption` for the
  /// first corrupt file, which the message names.
  VerifyReport verify() const;

  /// Writes an independent copy to `destination`, which must not exist. The copy contains every
  /// write that returned before the call, and any migration in progress. Its file permissions are
  /// no wider than the original's. Writes continue meanwhile.
  void backup(const std::filesystem::path& destination) const;

  /// Waits for calls in progress, runs a checkpoint and releases the writer's lock. It is
  /// idempotent. Even if it throws, the handle is closed and no write is lost.
  void close();

 private:
  std::shared_ptr<Handle> handle_;
};

}  // namespace bitsieve
