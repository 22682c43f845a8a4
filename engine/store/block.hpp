#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "engine/base/row_id.hpp"
#include "engine/io/file_system.hpp"
#include "engine/quantize/codec.hpp"
#include "engine/quantize/originals.hpp"
#include "engine/schema/settings.hpp"

/// A block stores up to 256 rows in columns: rescore vectors, originals, row ids, versions and
/// text. It is one log record or one segment value, and is read directly from the file's mapping.
namespace bitsieve {

inline constexpr std::size_t max_block_rows = 256;

/// An order-preserving encoding of an integer id, or the hash of a string id.
using RowKey = std::uint64_t;
RowKey compute_row_key(const Id& id);
std::int64_t to_integer_id(RowKey key);

/// Identifies one write of a row. A rebuild or migration preserves it.
using RowVersion = std::uint64_t;

/// Precedes each rescore vector. It has a checksum for each part of the row, so that a query
/// verifies only the parts that it reads.
struct RowHeader {
  /// Covers the rest of this header and the rescore vector.
  std::uint32_t checksum;
  std::uint32_t original_checksum;
  /// Covers the text header and the string id. It is 0 if the row has no text.
  std::uint32_t text_checksum;
  float norm;
  CodeFactors factors;
  RowKey key;
};

struct BlockHeader {
  static constexpr std::uint64_t expected_magic = 0x4b434f4c42565342;  // "BSVBLOCK"

  /// Lets a repair find blocks in a file whose structure is corrupt.
  std::uint64_t magic = expected_magic;
  std::uint32_t byte_count = 0;
  std::uint32_t row_count = 0;
  /// The index of this block in its segment.
  std::uint32_t ordinal = 0;
  /// Together with LMDB's 16-byte page header, this aligns the first row to a cache line.
  std::array<std::uint32_t, 7> padding{};
};

struct RowLayout {
  explicit RowLayout(const Encoding& encoding)
      : encoding(encoding),
        rescore_bytes(sizeof(RowHeader) + encoding.get_rescore_bytes()),
        original_bytes(get_original_bytes(encoding)) {}

  std::size_t get_rescore_offset(std::size_t row_index) const {
    return sizeof(BlockHeader) + row_index * rescore_bytes;
  }
  std::size_t get_original_offset(std::size_t row_count, std::size_t row_index) const {
    return get_rescore_offset(row_count) + row_index * original_bytes;
  }
  std::size_t get_row_ids_offset(std::size_t row_count) const {
    return get_original_offset(row_count, row_count);
  }
  std::size_t get_versions_offset(std::size_t row_count) const {
    return get_row_ids_offset(row_count) + row_count * sizeof(RowId);
  }
  std::size_t get_text_ends_offset(std::size_t row_count) const {
    return get_versions_offset(row_count) + row_count * sizeof(RowVersion);
  }
  std::size_t get_text_offset(std::size_t row_count) const {
    return get_text_ends_offset(row_count) + row_count * sizeof(std::uint32_t);
  }

  Encoding encoding;
  std::size_t rescore_bytes;
  std::size_t original_bytes;
};

/// One bit for each row of a block.
struct RowMask {
  static RowMask make_prefix(std::size_t row_count);

  bool test(std::size_t row_index) const {
    return (words[row_index / 64] >> (row_index % 64) & 1) != 0;
  }
  void set(std::size_t row_index) { words[row_index / 64] |= std::uint64_t{1} << (row_index % 64); }
  void reset(std::size_t row_index) {
    words[row_index / 64] &= ~(std::uint64_t{1} << (row_index % 64));
  }
  std::size_t count() const;
  bool operator==(const RowMask&) const = default;
  RowMask& operator&=(const RowMask& other) {
    for (std::size_t i = 0; i < words.size(); ++i) words[i] &= other.words[i];
    return *this;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t i = 0; i < words.size(); ++i) {
      for (std::uint64_t word = words[i]; word != 0; word &= word - 1) {
        visit(64 * i + std::countr_zero(word));
      }
    }
  }

  std::array<std::uint64_t, max_block_rows / 64> words{};
};

/// A view of a mapped block, with the mask of its live rows.
struct Block {
  /// Returns a block in which all rows are live. Throws `corruption` unless `bytes` is aligned for
  /// floats and large enough for `row_count` rows.
  static Block from_bytes(Bytes bytes, std::size_t row_count, const RowLayout& layout,
                          const Path& file);

  /// Returns the version of row `index`. Versions have no checksum, because a corrupt one only
  /// makes the row appear newer than its copies.
  RowVersion get_version(std::size_t index, const RowLayout& layout) const {
    return load_value<RowVersion>(data + layout.get_versions_offset(row_count) +
                                  index * sizeof(RowVersion));
  }

  RowId get_row_id(std::size_t index) const {
    return first_row_id != invalid_row_id ? to_row_id(to_index(first_row_id) + index)
                                          : row_ids[index];
  }
  /// Returns the unverified begin and end offsets of row `index` in the text column.
  std::pair<std::size_t, std::size_t> get_text_span(std::size_t index,
                                                    const RowLayout& layout) const;

  const std::byte* data = nullptr;
  /// The column of rescore vectors. It points into `data`, or to a resident copy.
  const std::byte* rescore = nullptr;
  const RowId* row_ids = nullptr;
  /// The path of the file that contains the block. Its address identifies the segment or buffer
  /// that owns the block.
  const Path* file = nullptr;
  std::uint32_t byte_count = 0;
  std::uint32_t row_count = 0;
  RowMask live_mask{};
  /// The first row id if the ids are consecutive, which saves a read of `row_ids`, and otherwise
  /// `invalid_row_id`. RowTable sets it.
  RowId first_row_id = invalid_row_id;
  /// A number that is unique among all the blocks that this process has loaded. The keys of the
  /// RescoreCache are derived from it.
  std::uint64_t serial = 0;
};

/// The columns of one row, as stored.
struct RowBytes {
  Bytes rescore;
  Bytes original;
  Bytes text;
  RowVersion version;
};

/// A view of one stored row. Reading a part verifies its checksum, and throws `corruption` on a
/// mismatch.
class Row {
 public:
  /// If `rescore_copy` is not null, the RowHeader and the rescore vector are read from it instead
  /// of from `block`.
  Row(const Block& block, std::size_t index, const RowLayout& layout,
      const std::byte* rescore_copy = nullptr);

  /// Returns a row without verifying its RowHeader and rescore vector. The other parts are still
  /// verified when they are read.
  static Row make_unverified(const Block& block, std::size_t index, const RowLayout& layout);

  RowKey get_key() const { return header_.key; }
  RowId get_row_id() const { return block_->row_ids[index_]; }
  RescoreVector get_rescore_vector() const;
  RowVersion get_version() const { return block_->get_version(index_, *layout_); }
  Bytes read_original_bytes() const;
  /// Returns the original vector or, if originals are not stored, the decoded rescore vector. The
  /// result may point into `scratch`.
  std::span<const float> read_vector(const Codebook& codebook, std::vector<float>& scratch) const;
  Id read_id(IdKind kind) const;
  bool has_id(const Id& id) const;
  /// Returns whether the row was written with a string id.
  bool has_string_id() const { return read_text().id.has_value(); }
  std::optional<std::string_view> read_document() const;
  std::optional<std::string_view> read_metadata() const;
  Record read_record(IdKind kind, const Codebook& codebook) const;

  /// Verifies every part, so that corrupt data is never copied into another file.
  RowBytes read_verified_bytes() const;

 private:
  struct Field {
    std::optional<std::string_view> text;
    std::uint32_t checksum = 0;
  };
  struct Text {
    std::optional<std::string_view> id;
    Field metadata;
    Field document;
  };

  Row(const Block* block, std::size_t index, const RowLayout* layout, const std::byte* rescore);
  Bytes get_text_bytes() const;
  Text read_text() const;
  std::optional<std::string_view> verify_field(const Field& field, const char* name) const;
  [[noreturn]] void throw_checksum_mismatch(const char* part_name) const;

  const Block* block_;
  const RowLayout* layout_;
  std::size_t index_;
  const std::byte* rescore_;
  RowHeader header_;
};

/// Appends the text of row `index` of `batch` to `text`, and writes the RowHeader at the start of
/// `rescore`, where the encoded vector must already follow it. Returns the row's key.
RowKey finish_row(const Batch& batch, std::size_t index, Bytes original,
                  const RescoreVector& vector, std::span<std::byte> rescore, ByteWriter& text);

/// Appends a block that contains `rows` to `out`.
void write_block(std::span<const RowBytes> rows, std::span<const RowId> row_ids,
                 std::size_t ordinal, ByteWriter& out);

/// The size of the header that precedes the text of a row that has any.
inline constexpr std::size_t text_header_bytes = 20;

/// A block takes no more rows once its text reaches this size.
inline constexpr std::size_t block_text_limit_bytes = std::size_t{4} << 20;

}  // namespace bitsieve
