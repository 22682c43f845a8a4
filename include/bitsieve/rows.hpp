#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace bitsieve {

/// A row's key: an integer or UTF-8 text. The first write fixes the id kind of the database.
using Id = std::variant<std::int64_t, std::string>;

inline constexpr std::size_t max_dim = 16'384;
inline constexpr std::size_t max_id_bytes = 4'096;
inline constexpr std::size_t max_document_bytes = std::size_t{64} << 20;
inline constexpr std::size_t max_metadata_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_filter_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_json_depth = 64;

/// Rows that are written atomically. If an id occurs more than once, its last row is stored.
struct Batch {
  std::vector<Id> ids{};
  /// `ids.size() * dim` floats in row-major order, borrowed until `upsert` returns.
  std::span<const float> vectors{};
  /// UTF-8 text. Empty, or one entry for each id.
  std::vector<std::optional<std::string>> documents{};
  /// JSON objects as text. Empty, or one entry for each id.
  std::vector<std::optional<std::string>> metadata{};
  /// Optional during a migration: the rows' new embeddings, so that the rows do not become pending.
  std::span<const float> next_vectors{};
};

/// A stored row. With fp32 originals, the vector is exactly as it was written.
struct Record {
  Id id{};
  std::vector<float> vector{};
  std::optional<std::string> document{};
  std::optional<std::string> metadata{};

  bool operator==(const Record&) const = default;
};

}  // namespace bitsieve
