#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bitsieve/export.h"
#include "bitsieve/options.hpp"
#include "bitsieve/rows.hpp"

namespace bitsieve {

/// The relevance judgements for one query: a gain of at least 0 for each id. Omitted rows have 0.
using Judgements = std::map<Id, double>;

struct EvaluateOptions {
  /// The queries, in row-major order. If empty, up to 200 stored rows are used, each excluded from
  /// its own results.
  std::span<const float> queries{};
  /// The search to measure. It must not set `group_by` or `diversity`.
  SearchOptions search{};
  /// `relevance` and `labels` are each empty, or have one entry for each query.
  std::vector<Judgements> relevance{};
  std::vector<std::string> labels{};
  /// A directory that caches the ground truth for other handles, until the rows change. Its files
  /// contain scores and row versions but no ids, and only their owner can read them. The handle
  /// always caches the latest ground truth in memory.
  std::optional<std::filesystem::path> truth_cache{};
};

/// Quality metrics, averaged over a set of queries.
struct Quality {
  std::size_t queries = 0;
  /// recall@k against exact search.
  double recall = 0;
  /// NDCG@10 of the search, NDCG@10 of exact search, and the ratio of the first to the second. Only
  /// queries with a relevant row are included.
  std::optional<double> ndcg{};
  std::optional<double> exact_ndcg{};
  std::optional<double> ndcg_kept{};
};

/// A mean over the queries for each search stage: 1-bit codes, rescore vectors and originals.
struct StageMeans {
  double codes = 0;
  double rescore = 0;
  double originals = 0;
};

struct Evaluation {
  std::size_t k = 0;
  Quality overall{};
  /// The quality for each distinct value of `EvaluateOptions::labels`.
  std::map<std::string, Quality> groups{};
  /// Latency percentiles, measured with one query at a time on one thread.
  double p50_us = 0;
  double p95_us = 0;
  double p99_us = 0;
  /// The mean number of rows that a query reads in each stage.
  StageMeans reads{};
  /// The recall@k that the search would have if it stopped after each stage.
  StageMeans recall_after{};
  /// Whether the ground truth came from the memory cache or from `EvaluateOptions::truth_cache`.
  bool truth_was_cached = false;
};

/// Returns a JSON object, with the fields of `overall` at the top level.
BITSIEVE_API std::string to_json(const Evaluation& evaluation);

}  // namespace bitsieve
