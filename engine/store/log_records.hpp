#pragma once

#include <variant>
#include <vector>

#include "engine/store/block.hpp"
#include "engine/store/resume_tokens.hpp"
#include "wal/format.hpp"

/// The record types of the write-ahead log. Records store results (row ids, codes) instead of
/// requests, so replay needs no lookup or encoding, and every process reaches the same state.
namespace bitsieve {

/// The first transaction of every log.
struct OpenRecord {
  Settings settings;
};

/// The size of a log that contains only its OpenRecord.
inline constexpr std::uint64_t empty_log_bytes = wal::first_transaction_offset + wal::page_bytes;

/// Centroids that later rows refer to, as `Codebook::save` wrote them.
struct CentroidsRecord {
  Bytes serialized;
};

/// One block of new rows, with the key and the binary code of each row.
struct RowsRecord {
  std::span<const RowKey> keys;
  Bytes codes;
  Bytes block;
};

/// Rows that are deleted or replaced. The keys are used only by repair.
struct RemovalRecord {
  std::span<const RowKey> keys;
  std::span<const RowId> row_ids;
};

/// The last record of each write transaction.
struct CommitRecord {
  CommitCounters counters;
};

/// The last transaction of a log. The next log exists, and receives all later writes.
struct CloseRecord {};

/// The resume tokens that a write sets or removes. This record type exists since format version 2.
struct TokensRecord {
  TokenChanges changes;
};

using LogRecord = std::variant<OpenRecord, CentroidsRecord, RowsRecord, RemovalRecord, CommitRecord,
                               CloseRecord, TokensRecord>;

/// Replaces the contents of `out` with the encoded `record`, and returns them.
Bytes encode_record(const LogRecord& record, ByteWriter& out);

/// The result points into the reader's bytes, which must be aligned to 8 bytes.
LogRecord decode_record(ByteReader in);

}  // namespace bitsieve
