#pragma once

#include "bitsieve/evaluation.hpp"
#include "input.hpp"

namespace bitsieve::cli {

/// Reads lines of "query, id, gain" (BEIR), "query 0 id gain" (TREC) or "query, id". A query is
/// identified by its id, or if `queries` has no ids, by its zero-based index.
std::vector<Judgements> read_judgements(const std::filesystem::path& path, const Rows& queries,
                                        IdKind id_kind);

/// Reads one label for each of `query_count` queries from a text, .npy or .jsonl file.
std::vector<std::string> read_labels(const std::filesystem::path& path, std::size_t query_count);

/// Reads a text file with one number on each line.
std::vector<float> read_weights(const std::filesystem::path& path);

}  // namespace bitsieve::cli
