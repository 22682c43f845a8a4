#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "bitsieve/evaluation.hpp"
#include "bitsieve/export.h"
#include "bitsieve/options.hpp"
#include "bitsieve/sizing.hpp"

namespace bitsieve {

/// An unset field keeps the database's current setting.
struct RebuildOptions {
  /// Setting it to the database's `dim` undoes a reduction.
  std::optional<std::size_t> index_dim{};
  /// The reduction method. It applies only if `index_dim` is set.
  Reduce reduce = Reduce::pca;
  std::optional<Rescore> rescore{};
  std::optional<Originals> originals{};
  std::optional<std::size_t> degree{};
  /// Permits a change that no later rebuild can undo.
  bool allow_loss = false;
  /// The rebuild fails if its recall@10, against exact search on the old rows, is below this value.
  std::optional<double> min_recall{};
  /// Builds and reports on a sample in a temporary directory. It also works on a read-only handle.
  bool dry_run = false;
  /// Vectors to fit the PCA on instead of stored rows, and optionally a weight for each.
  std::span<const float> sample{};
  std::span<const float> weights{};
  /// The queries for `min_recall` and `dry_run`. If empty, the queries given to `tune` are used, or
  /// stored rows if there are none.
  std::span<const float> queries{};
};

struct RebuildReport {
  std::size_t rows = 0;
  std::size_t index_dim = 0;
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  bool dry_run = false;
  /// Whether the rebuild reuses the existing graph instead of building a new one.
  bool kept_graph = false;
  /// The number of rows that an interrupted run had already copied.
  std::size_t resumed_rows = 0;
  double elapsed_s = 0;
  /// The sizes of the new index. After a dry run, they are estimates for all rows.
  std::size_t memory_bytes = 0;
  std::size_t disk_bytes = 0;
  /// With `min_recall` or `dry_run`: the new index, measured against exact search on the old rows.
  std::optional<Evaluation> evaluation{};
  /// After a dry run: the current settings, measured on the same sample.
  std::optional<Evaluation> baseline{};
};

BITSIEVE_API std::string to_json(const RebuildReport& report);

}  // namespace bitsieve
