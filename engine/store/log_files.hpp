#pragma once

#include "engine/io/file_header.hpp"
#include "wal/reader.hpp"
#include "wal/writer.hpp"

/// Adapts FileHeader to the `wal` library, which does not depend on the engine.
namespace bitsieve {

/// Returns the seed of the checksums in the log that has this `header`.
inline std::uint64_t compute_log_seed(const FileHeader& header) {
  return wal::mix_hash(header.database_id ^ wal::mix_hash(header.number));
}

/// Throws `corruption` unless `file` is a log with this `header`. `file` must outlive the reader.
inline wal::Reader open_log_reader(const File& file, const FileHeader& header) {
  header.verify_file(file);
  if (file.size() < wal::first_transaction_offset)
    throw_corruption(file.get_path(), "it is too short");
  return {file, compute_log_seed(header)};
}

inline wal::Writer create_log_writer(std::shared_ptr<File> file, const FileHeader& header,
                                     std::uint64_t boot_id) {
  return wal::Writer::create(std::move(file), header.encode(), compute_log_seed(header), boot_id);
}

}  // namespace bitsieve
