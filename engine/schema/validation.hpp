#pragma once

#include <span>

#include "bitsieve/evaluation.hpp"
#include "engine/schema/settings.hpp"

/// Validation of the arguments of public calls. Each `check_` function throws `invalid_argument`
/// with the cause.
namespace bitsieve {

void check_options(const OpenOptions& options);
void check_options(const SearchOptions& options);
/// `id_kind` is the id kind of the stored rows, or `unset` if there are none.
void check_options(const EvaluateOptions& options, const Settings& settings, IdKind id_kind);
void check_options(const WriteOptions& options);
void check_threshold(double threshold);

/// Checks that `options` agree with the `settings` of the existing database at `path`.
void check_options_match_settings(const OpenOptions& options, const Settings& settings,
                                  const std::filesystem::path& path);

void check_batch(const Batch& batch, const Settings& settings);

/// Checks that `vectors` holds `count` valid vectors. `vector_name`, such as "query", names one in
/// error messages.
void check_vectors(std::span<const float> vectors, std::size_t count, const char* vector_name,
                   const Settings& settings);

/// Checks that `queries` has a multiple of `settings.dim` values that form valid vectors, and
/// exactly one vector if `is_single_query`.
void check_queries(std::span<const float> queries, bool is_single_query, const Settings& settings);

IdKind get_id_kind(const Id& id);

/// Checks that all `ids` are of `kind`, and returns it. If `kind` is `unset`, the first id
/// determines it.
IdKind check_id_kind(std::span<const Id> ids, IdKind kind);

}  // namespace bitsieve
