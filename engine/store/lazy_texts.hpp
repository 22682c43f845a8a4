#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/store/row_table.hpp"

namespace bitsieve {

/// The documents and metadata of some rows, readable for as long as this object lives, although it
/// keeps no file open. A text is copied when it is first read, or else just before its file is
/// unmapped (see TextRegistry). Any number of threads may use it.
class LazyTexts {
 public:
  enum class Field : std::uint8_t { document, metadata };

  /// The outcome of reading one field: a text, an error, or neither if the row lacks the field.
  struct FieldCopy {
    bool is_loaded = false;
    std::shared_ptr<const std::string> text{};
    std::exception_ptr error{};
  };
  /// Indexed by Field.
  using RowCopy = std::array<FieldCopy, 2>;
  /// Keyed by the address of the row's rescore vector. All results that contain a row share one
  /// copy of it, so the copies from a file are never larger than the file.
  using CopyCache = std::unordered_map<const std::byte*, RowCopy>;

  /// Records references to the rows at `locations`, without reading their text.
  static std::shared_ptr<LazyTexts> create(const RowTable& rows,
                                           std::span<const std::uint32_t> locations);

  /// Use `create`, which also registers the object with its files.
  explicit LazyTexts(const RowLayout& layout) : layout_(layout) {}

  /// `index` is a position in the `locations` given to `create`. The view is valid while this
  /// object lives. Throws `corruption` if the field is corrupt.
  std::optional<std::string_view> get_text(std::size_t index, Field field);

  /// Copies the rows stored in `file`, and never reads it again. If `is_readable` is false, it
  /// copies nothing, and `get_text` throws `stale_handle` for the texts that were not yet read.
  void detach_file(const Path& file, bool is_readable, CopyCache& cache) noexcept;

 private:
  /// The parts of a Block that reading a text needs, and the row's index in it.
  struct RowReference {
    const std::byte* data;
    const std::byte* rescore;
    /// Null once the file is detached.
    const Path* file;
    std::uint32_t block_bytes;
    std::uint16_t row_count;
    std::uint16_t row_index;
  };

  FieldCopy copy_field(const RowReference& reference, Field field) const;
  void copy_row(std::size_t index, CopyCache& cache);

  RowLayout layout_;
  std::mutex mutex_;
  std::vector<RowReference> references_;
  /// Empty until the first copy; then parallel to `references_`.
  std::vector<RowCopy> copies_;
  bool has_unreadable_file_ = false;
};

}  // namespace bitsieve
