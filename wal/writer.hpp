#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "wal/format.hpp"

namespace bitsieve::wal {

/// Appends transactions to one log. Not thread-safe.
///
/// A failed write, for example on a full disk, is rolled back and the log remains usable. After a
/// failed sync the contents of the disk are unknown, so every later call throws.
class Writer {
 public:
  /// Starts a log in the empty `file`, which the first sync makes durable. `file_header` must fit
  /// in a page. `log_seed` must differ between logs, and `boot_id` between system restarts.
  static Writer create(std::shared_ptr<LogFile> file, Bytes file_header, std::uint64_t log_seed,
                       std::uint64_t boot_id);

  /// Continues a log whose complete transactions end at `end_offset`, and truncates the rest.
  static Writer resume(std::shared_ptr<LogFile> file, std::uint64_t log_seed, std::uint64_t boot_id,
                       std::uint64_t end_offset);

  /// Appends a record, other than the last, to the open transaction.
  void append(Bytes record);

  /// Ends the transaction with `last_record`, and returns the extents of its records. Syncs the
  /// file unless `sync_reason` is null.
  std::vector<Extent> commit(Bytes last_record, SyncReason sync_reason);

  /// Rolls back the open transaction, if there is one.
  void abort() noexcept;

  /// Makes every committed transaction durable.
  void sync(SyncReason reason);

  /// Changes the watermark's revision, which makes readers check the database again.
  void notify_readers();

  /// Makes every later write throw. If an exception is being handled, it is quoted as the cause.
  void disable_writes() noexcept;

  /// Throws `io_error` if writes are disabled.
  void check_writable() const;

  /// Returns whether the file's size and watermark are the ones that this writer left.
  bool is_file_unchanged() const {
    return file_->size() == end_offset_ && SyncWatermark::read_unverified(*file_) == watermark_;
  }

  /// Returns the offset at which the committed transactions end.
  std::uint64_t size() const { return end_offset_; }

 private:
  Writer(std::shared_ptr<LogFile> file, std::uint64_t log_seed, std::uint64_t end_offset);

  void write_record(Bytes record, bool is_last);
  void sync_file(SyncReason reason);

  std::shared_ptr<LogFile> file_;
  std::uint64_t log_seed_;
  SyncWatermark watermark_;
  std::uint64_t end_offset_;
  bool is_disabled_ = false;
  std::exception_ptr disable_cause_;

  // The open transaction.
  std::vector<Extent> records_;
  std::uint64_t write_offset_;
  std::uint64_t checksum_seed_ = 0;
  std::vector<std::byte> frame_buffer_;
};

}  // namespace bitsieve::wal
