#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bitsieve/evaluation.hpp"
#include "bitsieve/export.h"
#include "bitsieve/hits.hpp"
#include "bitsieve/options.hpp"
#include "bitsieve/rows.hpp"

namespace bitsieve {

class Handle;

struct MigrateOptions {
  /// The dimension of the new embeddings.
  std::size_t dim = 0;
  std::optional<std::string> model{};
  /// Defaults to the database's current metric.
  std::optional<Metric> metric{};
};

/// Rows that still need a new vector. The lists have one entry for each row.
struct Pending {
  std::vector<Id> ids{};
  std::vector<std::optional<std::string>> documents{};
  std::vector<std::optional<std::string>> metadata{};
  /// The version of each row, by which `put` detects a later write. `put` reads only these and
  /// `ids`.
  std::vector<std::uint64_t> versions{};
};

/// A migration to the embeddings of another model; see `Database::migrate`. It is thread-safe.
/// Calls throw once it is committed or aborted, or its database is closed.
class BITSIEVE_API Migration {
 public:
  Migration(std::shared_ptr<Handle> handle, std::uint64_t database_id, std::size_t dim);

  /// The dimension of the new embeddings.
  std::size_t dim() const { return dim_; }

  /// Returns the number of pending rows: those with no new vector, or written since they got one.
  std::size_t remaining() const;

  /// Returns up to `count` pending rows. The result is empty only if no row is pending. Each call
  /// continues after the previous one, and wraps around to rows that were returned but never `put`.
  Pending pending(std::size_t count);

  /// Stores a new vector for each of `rows`, as durably as an upsert, and returns the number
  /// stored. It skips rows that were changed or deleted since `pending` returned them.
  std::size_t put(const Pending& rows, std::span<const float> vectors);

  /// `search` and `evaluate` take queries from the new model, and search only the rows that are not
  /// pending.
  Hits search(std::span<const float> query, const SearchOptions& options = {}) const;
  Evaluation evaluate(const EvaluateOptions& options = {}) const;

  /// Returns the mean fraction of a row's `k` nearest neighbours that both models agree on, over a
  /// sample of rows. Pending rows count as disagreements.
  double overlap(std::size_t k = 10) const;

  /// Atomically switches the database to the new embeddings. Throws if any row is pending.
  void commit();

  /// Ends the migration and deletes the new embeddings.
  void abort();

 private:
  std::shared_ptr<Handle> handle_;
  std::uint64_t database_id_;
  std::size_t dim_;
};

}  // namespace bitsieve
