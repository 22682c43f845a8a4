#include "engine/schema/validation.hpp"

#include <algorithm>
#include <cmath>
#include <expected>
#include <utility>

#include "engine/base/progress_phase.hpp"
#include "engine/schema/json.hpp"
#include "engine/simd/kernels.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t rows_per_report = 256;
constexpr std::size_t max_threads = 1024;
/// The maximum `OpenOptions::rescore_memory_bytes`, other than `whole_tier`.
constexpr std::size_t max_budget_bytes = std::size_t{1} << 40;
constexpr std::size_t max_model_bytes = 1024;

struct ValidationError {
  /// Follows the name of the invalid value in a message, as in "is not valid UTF-8".
  std::string reason;
};
using ValidationResult = std::expected<void, ValidationError>;

ValidationResult make_validation_error(std::string reason) {
  return std::unexpected(ValidationError{std::move(reason)});
}

ValidationResult validate_vector(std::span<const float> vector, Metric metric) {
  const double squared_norm =
      get_kernels().compute_exact_sums(vector.data(), vector.data(), vector.size()).product;
  if (!std::isfinite(squared_norm)) {
    const auto invalid_value =
        std::ranges::find_if(vector, [](float value) { return !std::isfinite(value); });
    return make_validation_error(format_text("has {} at position {}",
                                             std::isnan(*invalid_value) ? "NaN" : "infinity",
                                             invalid_value - vector.begin()));
  }
  if (squared_norm == 0 && metric == Metric::cosine) {
    return make_validation_error("is all zeros, so its cosine similarity is undefined");
  }
  return {};
}

ValidationResult validate_text(std::string_view text, std::size_t max_bytes) {
  if (text.size() > max_bytes) {
    return make_validation_error(
        format_text("has {} bytes; the limit is {}", text.size(), max_bytes));
  }
  if (!simdjson::validate_utf8(text)) return make_validation_error("is not valid UTF-8");
  return {};
}

ValidationResult validate_nonempty_text(std::string_view text, std::size_t max_bytes) {
  return text.empty() ? make_validation_error("is empty") : validate_text(text, max_bytes);
}

ValidationResult validate_metadata(std::string_view metadata) {
  if (auto result = validate_text(metadata, max_metadata_bytes); !result) return result;
  const auto error = parse_json_object(metadata).get_error();
  if (error != simdjson::SUCCESS) return make_validation_error(describe_json_error(error));
  return {};
}

void check_row(const Batch& batch, std::size_t row, const Settings& settings) {
  const auto check_field = [row](const char* field_name, const ValidationResult& result) {
    if (!result) throw Error(row, format_text("the {} {}", field_name, result.error().reason));
  };
  if (const auto* id = std::get_if<std::string>(&batch.ids[row])) {
    check_field("id", validate_nonempty_text(*id, max_id_bytes));
  }
  check_field("vector", validate_vector(batch.vectors.subspan(row * settings.dim, settings.dim),
                                        settings.metric));
  if (!batch.documents.empty() && batch.documents[row]) {
    check_field("document", validate_text(*batch.documents[row], max_document_bytes));
  }
  if (!batch.metadata.empty() && batch.metadata[row]) {
    check_field("metadata", validate_metadata(*batch.metadata[row]));
  }
}

void check_thread_count(std::size_t threads) {
  if (threads > max_threads) {
    throw_invalid_parameter({"threads"}, "threads must be at most {}, got {}", max_threads,
                            threads);
  }
}

const char* get_id_kind_name(IdKind kind) { return kind == IdKind::integer ? "integer" : "string"; }

}  // namespace

void check_options(const OpenOptions& options) {
  if (options.dim && (*options.dim < 1 || *options.dim > max_dim)) {
    throw_invalid_parameter({"dim"}, "dim must be from 1 to {}, got {}", max_dim, *options.dim);
  }
  if (options.metric > Metric::l2) {
    throw_invalid_parameter({"metric"}, "metric must be cosine, dot or l2, got {}",
                            std::to_underlying(*options.metric));
  }
  if (options.rescore > Rescore::int2) {
    throw_invalid_parameter({"rescore"}, "rescore must be int8, int4 or int2, got {}",
                            std::to_underlying(*options.rescore));
  }
  if (options.originals > Originals::none) {
    throw_invalid_parameter({"originals"}, "originals must be fp32, fp16 or none, got {}",
                            std::to_underlying(*options.originals));
  }
  if (const std::size_t dim = options.dim.value_or(max_dim);
      options.index_dim && (*options.index_dim < 1 || *options.index_dim > dim)) {
    throw_invalid_parameter({"index_dim", "dim"},
                            "index_dim must be from 1 to dim, which is {}, got {}", dim,
                            *options.index_dim);
  }
  if (options.degree && (*options.degree < min_degree || *options.degree > max_degree)) {
    throw_invalid_parameter({"degree"}, "degree must be from {} to {}, got {}", min_degree,
                            max_degree, *options.degree);
  }
  if (options.rescore_memory_bytes != whole_tier &&
      options.rescore_memory_bytes > max_budget_bytes) {
    throw_invalid_parameter({"rescore_memory_bytes"},
                            "rescore_memory_bytes must be at most {}, got {}", max_budget_bytes,
                            options.rescore_memory_bytes);
  }
  check_thread_count(options.threads);
  if (const auto result = validate_text(options.model.value_or(""), max_model_bytes); !result) {
    throw_invalid_parameter({"model"}, "model {}", result.error().reason);
  }
}

void check_options(const SearchOptions& options) {
  if (options.k == 0) throw_invalid_parameter({"k"}, "k must be at least 1, got 0");
  if (!(options.recall > 0 && options.recall <= 1)) {
    throw_invalid_parameter({"recall"}, "recall must be above 0 and at most 1, got {:g}",
                            options.recall);
  }
  if (!(options.diversity >= 0 && options.diversity <= 1)) {
    throw_invalid_parameter({"diversity"}, "diversity must be from 0 to 1, got {:g}",
                            options.diversity);
  }
  if (options.ef == 0U) throw_invalid_parameter({"ef"}, "ef must be at least 1, got 0");
  check_thread_count(options.threads);
}

void check_options(const EvaluateOptions& options, const Settings& settings, IdKind id_kind) {
  check_options(options.search);
  if (options.search.group_by || options.search.diversity > 0) {
    throw_invalid_parameter({"group_by", "diversity"},
                            "recall is undefined for a search with group_by or diversity");
  }
  check_queries(options.queries, false, settings);
  const std::size_t query_count = options.queries.size() / settings.dim;
  if (!options.relevance.empty() && options.relevance.size() != query_count) {
    throw_invalid_parameter({"queries", "relevance"},
                            "there are {} queries but {} relevance entries", query_count,
                            options.relevance.size());
  }
  if (!options.labels.empty() && options.labels.size() != query_count) {
    throw_invalid_parameter({"queries", "labels"}, "there are {} queries but {} labels",
                            query_count, options.labels.size());
  }
  for (std::size_t query = 0; query < options.relevance.size(); ++query) {
    for (const auto& [id, gain] : options.relevance[query]) {
      if (!(gain >= 0 && std::isfinite(gain))) {
        throw Error(query,
                    format_text("a relevance gain must be finite and at least 0, got {:g}", gain));
      }
      if (id_kind != IdKind::unset && get_id_kind(id) != id_kind) {
        throw Error(query,
                    format_text("this database has {} ids, but a judgement has a {} id",
                                get_id_kind_name(id_kind), get_id_kind_name(get_id_kind(id))));
      }
    }
  }
}

void check_options(const WriteOptions& options) {
  if (!options.resume_token) return;
  const auto& [key, value] = *options.resume_token;
  if (const auto result = validate_nonempty_text(key, max_resume_key_bytes); !result) {
    throw_invalid_parameter({"resume_token"}, "the key of resume_token {}", result.error().reason);
  }
  if (const auto result = validate_text(value, max_resume_value_bytes); !result) {
    throw_invalid_parameter({"resume_token"}, "the value of resume_token {}",
                            result.error().reason);
  }
}

void check_threshold(double threshold) {
  if (!std::isfinite(threshold)) {
    throw_invalid_parameter({"threshold"}, "threshold must be a finite number, got {:g}",
                            threshold);
  }
}

void check_options_match_settings(const OpenOptions& options, const Settings& settings,
                                  const std::filesystem::path& path) {
  const auto throw_mismatch = [&](const char* name, const auto& stored_value,
                                  const auto& requested_value) {
    throw_invalid_parameter({name}, "{} has {} {}, but was opened with {} {}", path.string(), name,
                            stored_value, name, requested_value);
  };
  if (options.dim && options.dim != settings.dim) throw_mismatch("dim", settings.dim, *options.dim);
  if (options.metric && options.metric != settings.metric) {
    throw_mismatch("metric", to_string(settings.metric), to_string(*options.metric));
  }
  if (options.rescore && options.rescore != settings.rescore) {
    throw_mismatch("rescore", to_string(settings.rescore), to_string(*options.rescore));
  }
  if (options.originals && options.originals != settings.originals) {
    throw_mismatch("originals", to_string(settings.originals), to_string(*options.originals));
  }
  if (options.index_dim && options.index_dim != settings.index_dim) {
    throw_mismatch("index_dim", settings.index_dim, *options.index_dim);
  }
  if (options.degree && options.degree != settings.degree) {
    throw_mismatch("degree",
                   settings.degree != 0 ? std::to_string(settings.degree) : "(the default)",
                   *options.degree);
  }
  if (options.model && options.model != settings.model) {
    throw_mismatch("model", settings.model ? '"' + *settings.model + '"' : "(none)",
                   '"' + *options.model + '"');
  }
}

void check_batch(const Batch& batch, const Settings& settings) {
  const std::size_t row_count = batch.ids.size();
  if (batch.vectors.size() != row_count * settings.dim) {
    throw_invalid_argument("vectors: expected {} values ({} ids, {} dimensions), got {}",
                           row_count * settings.dim, row_count, settings.dim, batch.vectors.size());
  }
  if (!batch.documents.empty() && batch.documents.size() != row_count) {
    throw_invalid_argument("there are {} ids but {} documents", row_count, batch.documents.size());
  }
  if (!batch.metadata.empty() && batch.metadata.size() != row_count) {
    throw_invalid_argument("there are {} ids but {} metadata entries", row_count,
                           batch.metadata.size());
  }
  const ProgressPhase phase("validating", row_count);
  for (std::size_t row = 0; row < row_count; ++row) {
    if (row % rows_per_report == rows_per_report - 1) phase.report(row);
    check_row(batch, row, settings);
  }
}

void check_vectors(std::span<const float> vectors, std::size_t count, const char* vector_name,
                   const Settings& settings) {
  const std::size_t dim = settings.dim;
  if (vectors.size() != count * dim) {
    throw_invalid_argument("expected {} values ({} {}s, {} dimensions), got {}", count * dim, count,
                           vector_name, dim, vectors.size());
  }
  for (std::size_t row = 0; row < count; ++row) {
    if (const auto result = validate_vector(vectors.subspan(row * dim, dim), settings.metric);
        !result) {
      throw Error(row, format_text("the {} {}", vector_name, result.error().reason));
    }
  }
}

void check_queries(std::span<const float> queries, bool is_single_query, const Settings& settings) {
  const std::size_t dim = settings.dim;
  if (is_single_query && queries.size() != dim) {
    throw_invalid_argument("the query has {} dimensions, but the database has {}", queries.size(),
                           dim);
  }
  if (queries.size() % dim != 0) {
    throw_invalid_argument("queries: expected a multiple of {} values (the dimension), got {}", dim,
                           queries.size());
  }
  if (!is_single_query) return check_vectors(queries, queries.size() / dim, "query", settings);
  if (const auto result = validate_vector(queries, settings.metric); !result) {
    throw_invalid_argument("the query {}", result.error().reason);
  }
}

IdKind get_id_kind(const Id& id) {
  return std::holds_alternative<std::string>(id) ? IdKind::string : IdKind::integer;
}

IdKind check_id_kind(std::span<const Id> ids, IdKind kind) {
  for (std::size_t row = 0; row < ids.size(); ++row) {
    if (kind == IdKind::unset) kind = get_id_kind(ids[row]);
    if (get_id_kind(ids[row]) != kind) {
      throw Error(row, format_text("this database has {} ids, not {} ids", get_id_kind_name(kind),
                                   get_id_kind_name(get_id_kind(ids[row]))));
    }
  }
  return kind;
}

}  // namespace bitsieve
