#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "wal/checksum.hpp"

namespace bitsieve::wal {

/// The purpose of a sync, as in "cannot sync X for ...". Tests also use it to skip the syncs of one
/// purpose at a time, and so verify that each is necessary.
using SyncReason = const char*;

/// The file operations that a log needs. A failure throws an `Error` with the code `io_error`.
class LogFile {
 public:
  virtual ~LogFile() = default;

  virtual const std::filesystem::path& get_path() const = 0;
  virtual std::uint64_t size() const = 0;
  /// Returns the number of bytes read, which is below `buffer.size()` only at the end of the file.
  virtual std::size_t read_at(std::uint64_t offset, std::span<std::byte> buffer) const = 0;
  /// Writes all of `bytes`, or throws after writing any part of them.
  virtual void write_at(std::uint64_t offset, Bytes bytes) = 0;
  virtual void truncate(std::uint64_t size) = 0;
  /// After a failure, the unsynced bytes may remain readable and still never reach the disk.
  virtual void sync(SyncReason reason) = 0;
};

}  // namespace bitsieve::wal
