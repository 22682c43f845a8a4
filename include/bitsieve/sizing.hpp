#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bitsieve/evaluation.hpp"
#include "bitsieve/export.h"
#include "bitsieve/options.hpp"

namespace bitsieve {

struct PlanOptions {
  std::size_t rows = 0;
  std::size_t dim = 0;
  /// `index_dim`, `rescore`, `originals` and `degree` are as in `OpenOptions`.
  std::optional<std::size_t> index_dim{};
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  std::optional<std::size_t> degree{};
  /// The mean combined size of a row's string id, document and metadata.
  std::size_t text_bytes = 0;
  /// The memory that the database may use.
  std::optional<std::size_t> ram_bytes{};
};

struct TierFootprint {
  std::size_t memory_bytes = 0;
  std::size_t disk_bytes = 0;
  /// The number of rows that a default search reads. It depends on the data; this estimate is
  /// typical of text embeddings.
  double reads = 0;
};

/// The memory and disk use of a database after `compact`, excluding the write buffer, the metadata
/// index and any PCA matrix.
struct Footprint {
  std::size_t rows = 0;
  std::size_t memory_bytes = 0;
  std::size_t disk_bytes = 0;
  /// Codes and links.
  TierFootprint graph{};
  TierFootprint rescore{};
  TierFootprint originals{};
  /// Ids, text, and the tables that locate rows.
  TierFootprint other{};
  /// Set if `ram_bytes` is given: whether `memory_bytes` fits in it, and the maximum row count that
  /// fits.
  std::optional<bool> fits{};
  std::optional<std::size_t> most_rows{};
};

/// Estimates the footprint for `options`, without a database.
BITSIEVE_API Footprint plan(const PlanOptions& options);

/// One configuration, evaluated on a sample of the rows.
struct Trial {
  /// The varied parameter: "dimension", "precision", "oversampling", or "combined".
  std::string axis{};
  std::size_t index_dim = 0;
  Rescore rescore = Rescore::int8;
  Originals originals = Originals::fp32;
  /// If set, the beam width that was used instead of the recall target.
  std::optional<std::size_t> ef{};
  /// Measured against exact search on the sample, at the database's current precision.
  Evaluation evaluation{};
  /// Estimated for all of the database's rows.
  Footprint footprint{};
};

struct SweepOptions {
  /// As in `EvaluateOptions`.
  std::span<const float> queries{};
  std::size_t k = 10;
  /// The recall@k that a configuration must reach.
  double target = 0.95;
  Reduce reduce = Reduce::pca;
  std::size_t sample_rows = 10'000;
};

struct Sweep {
  std::size_t rows = 0;
  std::size_t sample_rows = 0;
  std::size_t dim = 0;
  double target = 0;
  Reduce reduce = Reduce::pca;
  std::vector<Trial> trials{};
  /// The index in `trials` of the trial with the fewest bytes among those that reach `target`.
  std::optional<std::size_t> cheapest{};
};

BITSIEVE_API std::string to_json(const Footprint& footprint);
/// In the JSON, `cheapest` is the trial itself instead of its index, or null.
BITSIEVE_API std::string to_json(const Sweep& sweep);
/// Returns a self-contained HTML page with plots.
BITSIEVE_API std::string to_html(const Sweep& sweep);

}  // namespace bitsieve
