#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/store/location.hpp"

namespace bitsieve {

/// A committed row that has no node yet. It may have been deleted since.
struct UnlinkedRow {
  /// Points into the log, which a snapshot keeps mapped for as long as its queue has the row.
  const std::byte* code;
  RowId row_id;
  Location location;
};

/// A FIFO queue of the rows that are not yet linked into the graph. Queries scan them exhaustively.
///
/// Copies share their storage, so `push` may be called only on the latest copy.
class UnlinkedRowQueue {
 public:
  std::span<const UnlinkedRow> get_rows() const {
    return std::span(*storage_).subspan(first_, size_);
  }
  std::size_t size() const { return size_; }

  /// Return the total numbers of rows ever popped and pushed.
  std::uint64_t get_dequeued_count() const { return dequeued_count_; }
  std::uint64_t get_enqueued_count() const { return dequeued_count_ + size_; }

  void push(const UnlinkedRow& row) {
    if (first_ + size_ == storage_->size()) {
      auto new_storage = std::make_shared<Storage>(2 * size_ + 256);
      std::ranges::copy(get_rows(), new_storage->begin());
      storage_ = std::move(new_storage);
      first_ = 0;
    }
    (*storage_)[first_ + size_++] = row;
  }

  void pop(std::size_t count) {
    first_ += count;
    size_ -= count;
    dequeued_count_ += count;
    if (size_ > 0) return;
    storage_ = std::make_shared<Storage>();
    first_ = 0;
  }

 private:
  using Storage = std::vector<UnlinkedRow>;

  std::shared_ptr<Storage> storage_ = std::make_shared<Storage>();
  std::size_t first_ = 0;
  std::size_t size_ = 0;
  std::uint64_t dequeued_count_ = 0;
};

}  // namespace bitsieve
