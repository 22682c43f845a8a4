#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "wal/log_file.hpp"

/// A log is a page with the caller's file header, a page with the sync watermark, and then
/// transactions. A transaction is a sequence of records that starts on a new page, so a torn write
/// cannot damage an earlier transaction.
namespace bitsieve::wal {

inline constexpr std::size_t page_bytes = 4096;
inline constexpr std::uint64_t watermark_offset = page_bytes;
inline constexpr std::uint64_t first_transaction_offset = 2 * page_bytes;
inline constexpr std::size_t record_alignment = 16;
inline constexpr std::size_t max_record_bytes = std::size_t{1} << 28;

/// Records how much of the log is synced. It is overwritten after each commit and is not synced
/// itself. Any intact value on the disk is a valid lower bound, so an unreadable transaction below
/// `synced_end` is corruption, and one above it is a torn tail.
struct SyncWatermark {
  std::uint64_t synced_end = first_transaction_offset;
  /// Changes with every commit and every `Writer::notify_readers`. Readers poll it.
  std::uint64_t revision = 0;
  /// Identifies the system boot during which the watermark was written. Within that boot the
  /// watermark is current. After a power failure it may be outdated, with acknowledged writes
  /// beyond `synced_end`.
  std::uint64_t boot_id = 0;
  std::uint64_t checksum = 0;

  bool operator==(const SyncWatermark&) const = default;

  Bytes as_bytes() const { return std::as_bytes(std::span(this, 1)); }

  std::uint64_t compute_expected_checksum() const {
    return compute_checksum(as_bytes().first(offsetof(SyncWatermark, checksum)));
  }

  /// Returns the stored bytes without verifying them.
  static SyncWatermark read_unverified(const LogFile& file) {
    std::array<std::byte, sizeof(SyncWatermark)> bytes{};
    file.read_at(watermark_offset, bytes);
    return std::bit_cast<SyncWatermark>(bytes);
  }

  /// Returns the stored watermark or, if a power failure garbled it, that of an empty log.
  static SyncWatermark read_verified(const LogFile& file) {
    const SyncWatermark stored = read_unverified(file);
    return stored.checksum == stored.compute_expected_checksum() ? stored : SyncWatermark{};
  }
};

struct RecordHeader {
  std::uint64_t checksum = 0;
  std::uint32_t size = 0;
  /// Nonzero in the last record of a transaction.
  std::uint32_t is_last = 0;

  /// `seed` is the previous record's checksum or, for a first record, `compute_transaction_seed`.
  std::uint64_t compute_expected_checksum(Bytes record, std::uint64_t seed) const {
    return compute_checksum(record, seed ^ mix_hash(std::uint64_t{size} << 32 | is_last));
  }

  /// Returns the offset of the next record, given the `offset` of this one.
  std::uint64_t get_next_offset(std::uint64_t offset) const {
    const std::uint64_t alignment = is_last != 0 ? page_bytes : record_alignment;
    return (offset + sizeof(RecordHeader) + size + alignment - 1) / alignment * alignment;
  }
};

/// Binds a transaction's checksums to one `offset` in the log with `log_seed`, so that stale bytes
/// from another position or file never verify.
inline std::uint64_t compute_transaction_seed(std::uint64_t log_seed, std::uint64_t offset) {
  return mix_hash(log_seed ^ offset);
}

/// The position of a record's payload in the file.
struct Extent {
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

}  // namespace bitsieve::wal
