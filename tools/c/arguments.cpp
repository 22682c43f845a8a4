#include "tools/c/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <format>

namespace bitsieve::c {
namespace {

/// A larger `struct_size` is rejected, because it is probably uninitialized.
constexpr std::size_t max_struct_bytes = 4096;

/// Copies a struct that was compiled against any version of bitsieve.h. Fields that the caller's
/// version lacks become zero, and fields that this library lacks must be zero. No struct may have
/// trailing padding, which would be read as a newer field.
template <typename Struct>
Struct read_versioned_struct(const Struct* c_options) {
  Struct result{};
  if (c_options == nullptr) return result;
  std::size_t size = 0;
  std::memcpy(&size, c_options, sizeof size);
  if (size == 0 || size > max_struct_bytes || size % sizeof size != 0) {
    throw_invalid_argument(std::format("struct_size must be the sizeof its struct, got {}", size));
  }
  const std::span bytes(reinterpret_cast<const char*>(c_options), size);
  const std::size_t common_bytes = std::min(size, sizeof result);
  if (std::any_of(bytes.begin() + common_bytes, bytes.end(), [](char byte) { return byte != 0; })) {
    throw_invalid_argument("an option is set that Bitsieve " BITSIEVE_VERSION " does not have");
  }
  std::memcpy(&result, c_options, common_bytes);
  return result;
}

/// Both overloads keep the default in `field` if the caller passed zero or null.
template <typename Field, typename Value>
void assign_if_set(Field& field, Value value) {
  if (value != Value{}) field = value;
}

template <typename Field, typename Parse>
void assign_if_set(Field& field, const char* name, Parse parse) {
  if (name != nullptr) field = parse(name);
}

std::optional<std::uint64_t> read_optional(const std::uint64_t* value) {
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

std::vector<std::optional<std::string>> read_texts(const bitsieve_text* texts, std::size_t count) {
  std::vector<std::optional<std::string>> copies(texts != nullptr ? count : 0);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (texts[i].data != nullptr) copies[i].emplace(texts[i].data, texts[i].size);
  }
  return copies;
}

std::span<const float> flatten_vectors(bitsieve_vectors vectors, const char* name) {
  if (vectors.count > 0 && (vectors.dim == 0 || vectors.dim > PTRDIFF_MAX / vectors.count)) {
    throw_invalid_argument(
        std::format("{} cannot be {} vectors of {} dimensions", name, vectors.count, vectors.dim));
  }
  return to_span(vectors.data, vectors.count * vectors.dim, name);
}

}  // namespace

Id read_id(const bitsieve_id& id) {
  if (id.string.data == nullptr) return id.integer;
  return std::string(id.string.data, id.string.size);
}

std::vector<Id> read_ids(const bitsieve_id* ids, std::size_t count) {
  const auto c_ids = to_span(ids, count, "ids");
  std::vector<Id> copies(count);
  std::transform(c_ids.begin(), c_ids.end(), copies.begin(), read_id);
  return copies;
}

std::span<const float> read_vectors(bitsieve_vectors vectors, std::size_t dim, const char* name) {
  if (vectors.count > 0 && vectors.dim != dim) {
    throw_invalid_argument(
        std::format("{} must have {} dimensions, got {}", name, dim, vectors.dim));
  }
  return flatten_vectors(vectors, name);
}

Batch read_batch(const bitsieve_batch* batch, bool has_ids) {
  const bitsieve_batch c_batch = read_versioned_struct(require_non_null(batch, "batch"));
  const std::size_t count = c_batch.vectors.count;
  if (c_batch.next_vectors.count != 0 && c_batch.next_vectors.count != count) {
    throw_invalid_argument(std::format("next_vectors.count must be 0 or vectors.count ({}), got {}",
                                       count, c_batch.next_vectors.count));
  }
  if (!has_ids && c_batch.ids != nullptr)
    throw_invalid_argument("ids must be null, as the call allocates them");
  const auto vectors = flatten_vectors(c_batch.vectors, "vectors");
  return {.ids = read_ids(c_batch.ids, has_ids ? count : 0),
          .vectors = vectors,
          .documents = read_texts(c_batch.documents, count),
          .metadata = read_texts(c_batch.metadata, count),
          .next_vectors = flatten_vectors(c_batch.next_vectors, "next_vectors")};
}

WriteOptions read_options(const bitsieve_batch* batch) {
  const bitsieve_batch c_batch = read_versioned_struct(batch);
  WriteOptions options{read_optional(c_batch.expected_model)};
  if (c_batch.resume_key != nullptr) {
    options.resume_token = {c_batch.resume_key,
                            require_non_null(c_batch.resume_value, "resume_value")};
  }
  return options;
}

OpenOptions read_options(const bitsieve_open_options* options) {
  const auto c_options = read_versioned_struct(options);
  OpenOptions result;
  assign_if_set(result.dim, c_options.dim);
  assign_if_set(result.metric, c_options.metric, parse_metric);
  assign_if_set(result.readonly, c_options.readonly);
  assign_if_set(result.durability, c_options.durability, parse_durability);
  assign_if_set(result.rescore, c_options.rescore, parse_rescore);
  assign_if_set(result.originals, c_options.originals, parse_originals);
  assign_if_set(result.index_dim, c_options.index_dim);
  assign_if_set(result.degree, c_options.degree);
  assign_if_set(result.model, c_options.model);
  assign_if_set(result.threads, c_options.threads);
  assign_if_set(result.write_buffer_bytes, c_options.write_buffer_bytes);
  assign_if_set(result.rescore_memory_bytes, c_options.rescore_memory_bytes);
  assign_if_set(result.result_cache_bytes, c_options.result_cache_bytes);
  result.remove_if_unused = c_options.remove_if_unused != 0;
  return result;
}

SearchOptions read_options(const bitsieve_search_options* options) {
  const auto c_options = read_versioned_struct(options);
  SearchOptions result;
  assign_if_set(result.k, c_options.k);
  assign_if_set(result.where, c_options.where);
  assign_if_set(result.recall, c_options.recall);
  assign_if_set(result.ef, c_options.ef);
  assign_if_set(result.exact, c_options.exact);
  assign_if_set(result.scan, c_options.scan);
  assign_if_set(result.group_by, c_options.group_by);
  assign_if_set(result.diversity, c_options.diversity);
  assign_if_set(result.threads, c_options.threads);
  result.expected_model = read_optional(c_options.expected_model);
  return result;
}

RangeOptions read_options(const bitsieve_range_options* options) {
  const auto c_options = read_versioned_struct(options);
  RangeOptions result;
  assign_if_set(result.where, c_options.where);
  assign_if_set(result.limit, c_options.limit);
  assign_if_set(result.exact, c_options.exact);
  assign_if_set(result.recall, c_options.recall);
  result.expected_model = read_optional(c_options.expected_model);
  return result;
}

PlanOptions read_options(const bitsieve_plan_options* options) {
  const auto c_options = read_versioned_struct(options);
  PlanOptions result{.rows = c_options.rows, .dim = c_options.dim};
  assign_if_set(result.index_dim, c_options.index_dim);
  assign_if_set(result.rescore, c_options.rescore, parse_rescore);
  assign_if_set(result.originals, c_options.originals, parse_originals);
  assign_if_set(result.degree, c_options.degree);
  assign_if_set(result.text_bytes, c_options.text_bytes);
  assign_if_set(result.ram_bytes, c_options.ram_bytes);
  return result;
}

MigrateOptions read_options(const bitsieve_migrate_options* options) {
  const auto c_options = read_versioned_struct(options);
  MigrateOptions result{.dim = c_options.dim};
  assign_if_set(result.model, c_options.model);
  assign_if_set(result.metric, c_options.metric, parse_metric);
  return result;
}

EvaluateOptions read_options(const bitsieve_evaluate_options* options, std::size_t dim) {
  const auto c_options = read_versioned_struct(options);
  const std::size_t count = c_options.queries.count;
  EvaluateOptions result{.queries = read_vectors(c_options.queries, dim, "queries"),
                         .search = read_options(c_options.search)};
  if (c_options.relevance_count > 0) result.relevance.resize(count);
  for (const auto& judgement :
       to_span(c_options.relevance, c_options.relevance_count, "relevance")) {
    if (judgement.query >= count) {
      throw_invalid_argument(std::format("relevance refers to query {}, but queries.count is {}",
                                         judgement.query, count));
    }
    result.relevance[judgement.query][read_id(judgement.id)] = judgement.gain;
  }
  for (std::size_t i = 0; c_options.labels != nullptr && i < count; ++i) {
    result.labels.emplace_back(require_non_null(c_options.labels[i], "a label"));
  }
  assign_if_set(result.truth_cache, c_options.truth_cache);
  return result;
}

SweepOptions read_options(const bitsieve_sweep_options* options, std::size_t dim) {
  const auto c_options = read_versioned_struct(options);
  SweepOptions result{.queries = read_vectors(c_options.queries, dim, "queries")};
  assign_if_set(result.k, c_options.k);
  assign_if_set(result.target, c_options.target);
  assign_if_set(result.reduce, c_options.reduce, parse_reduce);
  assign_if_set(result.sample_rows, c_options.sample_rows);
  return result;
}

RebuildOptions read_options(const bitsieve_rebuild_options* options, std::size_t dim) {
  const auto c_options = read_versioned_struct(options);
  RebuildOptions result{.sample = read_vectors(c_options.sample, dim, "sample"),
                        .queries = read_vectors(c_options.queries, dim, "queries")};
  assign_if_set(result.index_dim, c_options.index_dim);
  assign_if_set(result.reduce, c_options.reduce, parse_reduce);
  assign_if_set(result.rescore, c_options.rescore, parse_rescore);
  assign_if_set(result.originals, c_options.originals, parse_originals);
  assign_if_set(result.degree, c_options.degree);
  assign_if_set(result.allow_loss, c_options.allow_loss);
  assign_if_set(result.dry_run, c_options.dry_run);
  assign_if_set(result.min_recall, c_options.min_recall);
  if (c_options.weights != nullptr) result.weights = {c_options.weights, c_options.sample.count};
  return result;
}

}  // namespace bitsieve::c
