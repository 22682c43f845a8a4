#pragma once

#include <optional>
#include <vector>

#include "wal/format.hpp"

namespace bitsieve::wal {

/// Reads the complete transactions of a log, which a writer in another process may be extending.
class Reader {
 public:
  /// `file` must outlive the reader, and the caller verifies its header. `log_seed` must equal the
  /// value passed to the log's `Writer`.
  Reader(const LogFile& file, std::uint64_t log_seed) : file_(file), log_seed_(log_seed) {}

  /// Returns the records of the next transaction, with verified checksums. At the end of the log
  /// or at a torn tail it returns nothing, and may be called again later. Throws `corruption` for
  /// an unreadable transaction below the sync watermark.
  std::optional<std::vector<Extent>> read_next();

  /// Returns the offset of the next transaction.
  std::uint64_t get_offset() const { return offset_; }

  /// Advances to the next intact transaction after corruption. Returns false if there is none.
  bool skip_corruption();

 private:
  struct Transaction {
    std::vector<Extent> records;
    std::uint64_t end_offset = 0;
  };

  std::optional<Transaction> read_transaction(std::uint64_t offset);

  const LogFile& file_;
  std::uint64_t log_seed_;
  std::uint64_t offset_ = first_transaction_offset;
  std::vector<std::byte> record_buffer_;
};

}  // namespace bitsieve::wal
