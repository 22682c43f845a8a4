#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tools/c/call_wrappers.hpp"

/// Converts the arguments of the C functions to the types of the C++ API.
namespace bitsieve::c {

template <typename T>
std::span<T> to_span(T* data, std::size_t count, const char* name) {
  return count == 0 ? std::span<T>{} : std::span(require_non_null(data, name), count);
}

inline std::string_view to_string_view(const char* text) { return text != nullptr ? text : ""; }

Id read_id(const bitsieve_id& id);
std::vector<Id> read_ids(const bitsieve_id* ids, std::size_t count);

/// Throws unless `vectors.dim` equals `dim`. The engine cannot check that from a flat span.
std::span<const float> read_vectors(bitsieve_vectors vectors, std::size_t dim, const char* name);

/// If `has_ids` is false, `batch->ids` must be null.
Batch read_batch(const bitsieve_batch* batch, bool has_ids = true);
WriteOptions read_options(const bitsieve_batch* batch);

OpenOptions read_options(const bitsieve_open_options* options);
SearchOptions read_options(const bitsieve_search_options* options);
RangeOptions read_options(const bitsieve_range_options* options);
PlanOptions read_options(const bitsieve_plan_options* options);
MigrateOptions read_options(const bitsieve_migrate_options* options);
/// `dim` is the required dimension of the vectors in `options`.
EvaluateOptions read_options(const bitsieve_evaluate_options* options, std::size_t dim);
SweepOptions read_options(const bitsieve_sweep_options* options, std::size_t dim);
RebuildOptions read_options(const bitsieve_rebuild_options* options, std::size_t dim);

}  // namespace bitsieve::c
