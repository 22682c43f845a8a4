#pragma once

#include <span>
#include <vector>

#include "engine/snapshot/snapshot.hpp"
#include "engine/store/log_records.hpp"

namespace bitsieve {

/// Decodes the records of a committed transaction. They point into the mapped log of `buffer`.
std::vector<LogRecord> map_transaction(WriteBuffer& buffer, std::span<const wal::Extent> extents);

/// Applies a transaction of the newest buffer to `rows`, which the caller then stores in
/// `snapshot`. Commits, recovery and reader processes all use this function.
void apply_transaction(std::span<const LogRecord> records, RowTable& rows, Snapshot& snapshot);

}  // namespace bitsieve
