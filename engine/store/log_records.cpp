#include "engine/store/log_records.hpp"

namespace bitsieve {
namespace {

/// The stored tag of a record, which equals the index of its alternative in LogRecord.
enum class RecordType : std::uint64_t { open, centroids, rows, removal, commit, close, tokens };

void write_record_body(const OpenRecord& record, ByteWriter& out) { record.settings.save(out); }
void write_record_body(const CentroidsRecord& record, ByteWriter& out) {
  out.write_bytes(record.serialized);
}
void write_record_body(const CommitRecord& record, ByteWriter& out) { record.counters.save(out); }
void write_record_body(const CloseRecord& /*record*/, ByteWriter& /*out*/) {}
void write_record_body(const TokensRecord& record, ByteWriter& out) {
  write_token_changes(record.changes, out);
}

void write_record_body(const RowsRecord& record, ByteWriter& out) {
  out.write_array(record.keys);
  out.write_array(record.codes);
  out.write_bytes(record.block);
}

void write_record_body(const RemovalRecord& record, ByteWriter& out) {
  out.write_array(record.keys);
  out.write_bytes(to_bytes(record.row_ids));
}

std::span<const RowKey> read_row_keys(ByteReader& in) {
  return view_as<RowKey>(in.read_bytes(in.read_value<std::uint64_t>(), sizeof(RowKey)));
}

}  // namespace

Bytes encode_record(const LogRecord& record, ByteWriter& out) {
  out.clear();
  out.write_value(static_cast<RecordType>(record.index()));
  std::visit([&](const auto& alternative) { write_record_body(alternative, out); }, record);
  return out.get_bytes();
}

LogRecord decode_record(ByteReader in) {
  switch (in.read_value<RecordType>()) {
    case RecordType::open:
      return OpenRecord{Settings::load(in)};
    case RecordType::centroids:
      return CentroidsRecord{in.get_remaining_bytes()};
    case RecordType::rows:
      return RowsRecord{read_row_keys(in), in.read_byte_array(), in.get_remaining_bytes()};
    case RecordType::removal: {
      const auto keys = read_row_keys(in);
      return RemovalRecord{keys, view_as<RowId>(in.read_bytes(keys.size(), sizeof(RowId)))};
    }
    case RecordType::commit:
      return CommitRecord{CommitCounters::load(in)};
    case RecordType::close:
      return CloseRecord{};
    case RecordType::tokens:
      return TokensRecord{read_token_changes(in)};
  }
  throw_corruption(in.get_file_path(), "a log record has an unknown type");
}

}  // namespace bitsieve
