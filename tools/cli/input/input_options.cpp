#include "input_options.hpp"

#include <algorithm>
#include <map>

#include "bitsieve/error.hpp"
#include "text.hpp"

namespace bitsieve::cli {
namespace {

/// The first name that matches is used. Columns with the other names become metadata.
const std::vector<std::string>& get_default_column_names(std::size_t role) {
  static const std::array<std::vector<std::string>, role_count> names{{
      {"id", "_id"},
      {"vector", "embedding", "embeddings", "emb", "values"},
      {"document", "text", "content", "page_content"},
      {"metadata", "cmetadata", "metadata_"},
  }};
  return names.at(role);
}

}  // namespace

std::optional<Format> infer_format(const std::filesystem::path& path) {
  static const std::map<std::string, Format> formats{
      {".jsonl", Format::jsonl},  {".ndjson", Format::jsonl}, {".json", Format::jsonl},
      {".csv", Format::csv},      {".tsv", Format::tsv},      {".tab", Format::tsv},
      {".npy", Format::npy},      {".fvecs", Format::fvecs},  {".fbin", Format::fbin},
      {".hnsw", Format::hnswlib}, {".bin", Format::hnswlib},  {".hnswlib", Format::hnswlib}};
  if (path == "-") return Format::jsonl;
  const std::string extension = to_lowercase(path.extension().string());
  if (extension == ".parquet" || extension == ".pq") {
    throw Error(ErrorCode::invalid_argument,
                path.string() +
                    ": only the bitsieve command that pip installs supports Parquet, with pyarrow");
  }
  if (extension == ".gz" || extension == ".zst" || extension == ".xz" || extension == ".bz2") {
    throw Error(ErrorCode::invalid_argument,
                path.string() + ": decompress the file into a pipe, and pass - and --format");
  }
  const auto match = formats.find(extension);
  return match == formats.end() ? std::nullopt : std::optional(match->second);
}

bool is_listed(std::span<const std::string> list, std::string_view name) {
  return std::any_of(list.begin(), list.end(), [&](const std::string& entry) {
    return to_lowercase(entry) == to_lowercase(name);
  });
}

ColumnRole get_column_role(const RoleColumns& role_columns, std::size_t column) {
  return static_cast<ColumnRole>(std::find(role_columns.begin(), role_columns.end(), column) -
                                 role_columns.begin());
}

RoleColumns find_role_columns(std::span<const std::string_view> names,
                              const InputOptions& options) {
  std::vector<std::string> normalized_names;
  for (const std::string_view name : names)
    normalized_names.push_back(to_lowercase(trim_whitespace(name)));
  RoleColumns role_columns;
  const auto assign_role = [&](std::size_t role, const std::string& name) {
    const auto match = std::find(normalized_names.begin(), normalized_names.end(), name);
    if (role_columns[role] || name.empty() || match == normalized_names.end()) return;
    if (get_column_role(role_columns, match - normalized_names.begin()) != role_count) return;
    if (std::count(match, normalized_names.end(), name) > 1)
      throw RowError("the name {} occurs twice", quote_excerpt(name));
    role_columns[role] = match - normalized_names.begin();
  };
  for (std::size_t role = 0; role < role_count; ++role) {
    if (const auto& name = options.role_column_names[role]) assign_role(role, to_lowercase(*name));
  }
  for (std::size_t role = 0; role < role_count; ++role) {
    for (const std::string& name : get_default_column_names(role)) {
      if (!options.role_column_names[role] && !is_listed(options.skipped_columns, name))
        assign_role(role, name);
    }
  }
  return role_columns;
}

IdKind get_known_id_kind(const InputOptions& options) {
  return options.id_kind != IdKind::unset ? options.id_kind : options.stored_id_kind;
}

std::optional<std::int64_t> parse_integer_id(std::string_view text) {
  text = trim_whitespace(text);
  return parse_integer(text.substr(0, text.size() - (text.ends_with(".0") ? 2 : 0)));
}

Id parse_id(std::string_view text, IdKind kind) {
  if (kind != IdKind::integer) return std::string(text);
  if (const auto number = parse_integer_id(text)) return *number;
  throw RowError(
      "the id {} is not an integer, but the id kind is integer; for a new database, pass --id-kind "
      "string",
      quote_excerpt(text));
}

Id convert_id(Id id, IdKind kind) {
  if (const auto* text = std::get_if<std::string>(&id)) {
    return kind == IdKind::integer ? parse_id(*text, kind) : std::move(id);
  }
  return kind == IdKind::string ? std::to_string(std::get<std::int64_t>(id)) : std::move(id);
}

}  // namespace bitsieve::cli
