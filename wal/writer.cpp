#include "wal/writer.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "bitsieve/error.hpp"

namespace bitsieve::wal {

Writer::Writer(std::shared_ptr<LogFile> file, std::uint64_t log_seed, std::uint64_t end_offset)
    : file_(std::move(file)),
      log_seed_(log_seed),
      end_offset_(end_offset),
      write_offset_(end_offset) {}

Writer Writer::create(std::shared_ptr<LogFile> file, Bytes file_header, std::uint64_t log_seed,
                      std::uint64_t boot_id) {
  Writer log(std::move(file), log_seed, first_transaction_offset);
  log.watermark_.boot_id = boot_id;
  std::vector<std::byte> first_pages(file_header.begin(), file_header.end());
  first_pages.resize(first_transaction_offset);
  log.file_->write_at(0, first_pages);
  return log;
}

Writer Writer::resume(std::shared_ptr<LogFile> file, std::uint64_t log_seed, std::uint64_t boot_id,
                      std::uint64_t end_offset) {
  Writer log(std::move(file), log_seed, end_offset);
  log.watermark_ = SyncWatermark::read_verified(*log.file_);
  const bool is_same_boot = std::exchange(log.watermark_.boot_id, boot_id) == boot_id;
  if (is_same_boot) {
    // If a sync of these pages failed, the kernel marked them clean and will never write them.
    // Rewriting them is safe, because no caller was told that they are durable.
    std::vector<std::byte> buffer(64 * page_bytes);
    for (std::uint64_t offset = log.watermark_.synced_end; offset < end_offset;
         offset += buffer.size()) {
      const auto pages =
          std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), end_offset - offset));
      log.file_->read_at(offset, pages);
      log.file_->write_at(offset, pages);
    }
  }
  const bool has_torn_tail = log.file_->size() > end_offset;
  if (has_torn_tail) log.file_->truncate(end_offset);
  // Without this sync, a power failure could restore a dropped transaction after a new one.
  if (has_torn_tail || !is_same_boot) log.sync_file("a recovered log");
  // The previous writer may have crashed between a commit and the update of the watermark.
  log.notify_readers();
  return log;
}

void Writer::disable_writes() noexcept {
  is_disabled_ = true;
  if (!disable_cause_) disable_cause_ = std::current_exception();
}

void Writer::check_writable() const {
  if (!is_disabled_) return;
  std::string message = "writes to " + file_->get_path().parent_path().string() +
                        " are disabled after a disk failure: close the database and open it again";
  try {
    if (disable_cause_) std::rethrow_exception(disable_cause_);
  } catch (const std::exception& cause) {
    message += std::string(" (") + cause.what() + ")";
  }
  throw Error(ErrorCode::io_error, message);
}

void Writer::write_record(Bytes record, bool is_last) {
  check_writable();
  if (record.size() > max_record_bytes) {
    throw Error(ErrorCode::invalid_argument, "a log record has " + std::to_string(record.size()) +
                                                 " bytes; the limit is " +
                                                 std::to_string(max_record_bytes));
  }
  if (records_.empty()) checksum_seed_ = compute_transaction_seed(log_seed_, end_offset_);
  RecordHeader header{.size = static_cast<std::uint32_t>(record.size()),
                      .is_last = is_last ? 1U : 0U};
  checksum_seed_ = header.checksum = header.compute_expected_checksum(record, checksum_seed_);
  records_.push_back({write_offset_ + sizeof header, record.size()});

  const Bytes header_bytes = std::as_bytes(std::span(&header, 1));
  frame_buffer_.assign(header_bytes.begin(), header_bytes.end());
  frame_buffer_.insert(frame_buffer_.end(), record.begin(), record.end());
  frame_buffer_.resize(header.get_next_offset(write_offset_) - write_offset_);
  try {
    file_->write_at(write_offset_, frame_buffer_);
  } catch (...) {
    abort();
    throw;
  }
  write_offset_ += frame_buffer_.size();
}

void Writer::append(Bytes record) { write_record(record, false); }

std::vector<Extent> Writer::commit(Bytes last_record, SyncReason sync_reason) {
  write_record(last_record, true);
  end_offset_ = write_offset_;
  auto records = std::exchange(records_, {});
  if (sync_reason != nullptr) sync_file(sync_reason);
  notify_readers();
  return records;
}

void Writer::abort() noexcept {
  if (records_.empty()) return;
  records_.clear();
  write_offset_ = end_offset_;
  try {
    file_->truncate(end_offset_);
  } catch (const std::exception&) {
    disable_writes();
  }
}

void Writer::sync(SyncReason reason) {
  check_writable();
  if (watermark_.synced_end == end_offset_) return;
  sync_file(reason);
  notify_readers();
}

void Writer::sync_file(SyncReason reason) {
  try {
    file_->sync(reason);
  } catch (...) {
    disable_writes();
    throw;
  }
  watermark_.synced_end = end_offset_;
}

void Writer::notify_readers() {
  ++watermark_.revision;
  watermark_.checksum = watermark_.compute_expected_checksum();
  try {
    file_->write_at(watermark_offset, watermark_.as_bytes());
  } catch (...) {
    disable_writes();
    throw;
  }
}

}  // namespace bitsieve::wal
