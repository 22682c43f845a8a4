#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/store/database_directory.hpp"

struct MDB_env;
struct MDB_txn;

/// A write-once LMDB file of large values, with integrity checks.
///
/// LMDB has no checksums, never checks a file's length, and aborts on a bad page. So the file
/// gets a trailer that covers its length and its tree pages, and each key holds its value's
/// checksum. The tree is read once, at open, into a table of pointers.
namespace bitsieve {

/// The sections of a segment file. Values sort by section, and within a section they keep the order
/// in which they were written.
enum class SegmentSection : std::uint8_t { blocks = 1, row_ids, ids, id_filter, terms, summary };
inline constexpr std::size_t segment_section_limit =
    std::to_underlying(SegmentSection::summary) + 1;

struct LmdbCloser {
  void operator()(MDB_env* environment) const;
  void operator()(MDB_txn* transaction) const;
};

class LmdbWriter {
 public:
  /// The maximum size of a `label`.
  static constexpr std::size_t max_label_bytes = 400;

  LmdbWriter(const DatabaseDirectory& directory, FileName name);

  /// Appends `value` to `section`. `label` is stored in the key, so readers can access it without
  /// reading the value.
  void append(SegmentSection section, Bytes label, Bytes value);

  /// Adds the trailer and syncs.
  void finish();

 private:
  void commit();
  void check_status(int status) const;

  const DatabaseDirectory& directory_;
  FileName name_;
  /// The file is open during all of LMDB's writes, so that its sync reports a failure of any of
  /// them.
  std::unique_ptr<File> file_;
  std::unique_ptr<MDB_env, LmdbCloser> environment_;
  std::unique_ptr<MDB_txn, LmdbCloser> transaction_;
  std::size_t page_bytes_ = 0;
  std::size_t uncommitted_bytes_ = 0;
  std::uint32_t value_count_ = 0;
};

class LmdbFile {
 public:
  class Value {
   public:
    Value(Bytes label, Bytes bytes, std::uint64_t checksum)
        : label_(label), bytes_(bytes), checksum_(checksum) {}

    Bytes get_label() const { return label_; }
    /// Returns the value, aligned to 16 bytes. It is not verified, so use this only for contents
    /// that have their own checksums.
    Bytes get_unverified_bytes() const { return bytes_; }

   private:
    friend class LmdbFile;
    Bytes label_;
    Bytes bytes_;
    std::uint64_t checksum_;
    mutable std::atomic<bool> is_verified_{false};
  };

  LmdbFile(const DatabaseDirectory& directory, FileName name);

  const Path& get_path() const { return path_; }
  std::uint64_t size() const { return size_; }
  const std::deque<Value>& get_values(SegmentSection section) const {
    return sections_[std::to_underlying(section)];
  }

  /// Returns the bytes of `value`, verifying their checksum on the first read.
  Bytes read(const Value& value) const;
  /// Returns the only value of `section`. Throws `corruption` unless there is exactly one.
  Bytes read_single_value(SegmentSection section) const;
  void verify_all_values() const;
  /// Returns whether the file is now shorter than when it was opened.
  bool is_truncated() const noexcept;

 private:
  void verify_trailer(const File& file, const FileHeader& header);
  void load_value_table();

  Path path_;
  std::uint64_t size_ = 0;
  std::unique_ptr<MDB_env, LmdbCloser> environment_;
  std::array<std::deque<Value>, segment_section_limit> sections_;
};

}  // namespace bitsieve
