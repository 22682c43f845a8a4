#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bitsieve/reports.hpp"

namespace bitsieve::cli {

/// `postgres` is the text format of PostgreSQL's COPY; `lines` has one id or document per line.
enum class Format : std::uint8_t { jsonl, csv, tsv, postgres, npy, fvecs, fbin, hnswlib, lines };

inline constexpr std::array<std::string_view, 8> format_names{"jsonl", "csv",   "tsv",  "postgres",
                                                              "npy",   "fvecs", "fbin", "hnswlib"};

/// Infers the format from the extension of `path`; "-" is JSON Lines. Throws for Parquet and
/// compressed files.
std::optional<Format> infer_format(const std::filesystem::path& path);

/// The precisions of sentence-transformers' `quantize_embeddings`.
enum class Quantized : std::uint8_t { none, ubinary, binary, int8, uint8 };

inline constexpr std::array<std::string_view, 5> quantized_names{"none", "ubinary", "binary",
                                                                 "int8", "uint8"};

/// The part of a row that a column or JSON key supplies.
enum ColumnRole : std::uint8_t { id_role, vector_role, document_role, metadata_role, role_count };

inline constexpr std::array<std::string_view, role_count> role_names{"id", "vector", "document",
                                                                     "metadata"};

/// Options for reading a file of rows.
struct InputOptions {
  std::optional<Format> format{};

  /// The column or key for each role, if it is not a default name. An empty name means none.
  std::array<std::optional<std::string>, role_count> role_column_names{};
  /// The column names of a table without a header.
  std::vector<std::string> columns{};
  /// Columns whose type is declared and not inferred.
  std::vector<std::string> text_columns{};
  std::vector<std::string> number_columns{};
  std::vector<std::string> boolean_columns{};
  std::vector<std::string> skipped_columns{};

  /// Ids are converted to this kind.
  IdKind id_kind = IdKind::unset;
  /// The database's id kind, which determines whether an untyped "42" is an integer or a string.
  IdKind stored_id_kind = IdKind::unset;

  /// Sidecar files, with one entry for each vector.
  std::string ids_file{};
  std::string documents_file{};
  std::string table_file{};

  std::optional<Quantized> quantized{};
  /// The file with each dimension's minimum and maximum, for int8 and uint8 vectors.
  std::string ranges_file{};
  /// The dimension of packed binary vectors, if it is not a multiple of 8.
  std::optional<std::size_t> dim{};

  /// The role that the file must supply. `metadata_role` means every role except the vector.
  ColumnRole required_role = vector_role;
};

/// Whether `list` contains `name`, ignoring letter case.
bool is_listed(std::span<const std::string> list, std::string_view name);

using RoleColumns = std::array<std::optional<std::size_t>, role_count>;

/// Returns the index in `names` of each role. Throws `RowError` if a role's name occurs twice.
RoleColumns find_role_columns(std::span<const std::string_view> names, const InputOptions& options);

/// Returns the role of `column`, or `role_count` if it has none.
ColumnRole get_column_role(const RoleColumns& role_columns, std::size_t column);

/// Returns the kind for untyped ids, or `unset` if it must be inferred from them.
IdKind get_known_id_kind(const InputOptions& options);
/// Accepts "7.0" too, because data frames often convert an integer column to floats.
std::optional<std::int64_t> parse_integer_id(std::string_view text);
Id parse_id(std::string_view text, IdKind kind);
/// Converts `id` to `kind`, unless that is `unset`. Throws `RowError` if it cannot.
Id convert_id(Id id, IdKind kind);

}  // namespace bitsieve::cli
