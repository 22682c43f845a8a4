#include "wal/reader.hpp"

#include <string>

#include "bitsieve/error.hpp"

namespace bitsieve::wal {

// Uses reads instead of a mapping, because a writer may truncate an uncommitted tail at any time.
std::optional<Reader::Transaction> Reader::read_transaction(std::uint64_t offset) {
  const std::uint64_t file_size = file_.size();
  Transaction transaction;
  std::uint64_t seed = compute_transaction_seed(log_seed_, offset);
  for (RecordHeader header; header.is_last == 0; offset = transaction.end_offset) {
    if (file_.read_at(offset, std::as_writable_bytes(std::span(&header, 1))) != sizeof header) {
      return std::nullopt;
    }
    transaction.end_offset = header.get_next_offset(offset);
    if (header.size > max_record_bytes || transaction.end_offset > file_size) return std::nullopt;
    if (record_buffer_.size() < header.size) record_buffer_.resize(header.size);
    const auto record = std::span(record_buffer_).first(header.size);
    if (file_.read_at(offset + sizeof header, record) != record.size() ||
        header.checksum != header.compute_expected_checksum(record, seed)) {
      return std::nullopt;
    }
    seed = header.checksum;
    transaction.records.push_back({offset + sizeof header, header.size});
  }
  return transaction;
}

std::optional<std::vector<Extent>> Reader::read_next() {
  auto transaction = read_transaction(offset_);
  if (!transaction) {
    const std::uint64_t synced_end = SyncWatermark::read_verified(file_).synced_end;
    if (offset_ >= synced_end) return std::nullopt;
    transaction = read_transaction(offset_);  // A writer may have committed it in between.
    if (!transaction) {
      throw Error(ErrorCode::corruption, file_.get_path().string() +
                                             " is damaged: the transaction at byte " +
                                             std::to_string(offset_) +
                                             " is unreadable, but the log was synced up to byte " +
                                             std::to_string(synced_end));
    }
  }
  offset_ = transaction->end_offset;
  return std::move(transaction->records);
}

bool Reader::skip_corruption() {
  for (offset_ += page_bytes; offset_ < file_.size(); offset_ += page_bytes) {
    if (read_transaction(offset_)) return true;
  }
  return false;
}

}  // namespace bitsieve::wal
