#pragma once

#include <vector>

#include "engine/quantize/centroid_fitter.hpp"
#include "engine/store/log_files.hpp"
#include "engine/store/log_records.hpp"
#include "engine/write/reencoding.hpp"
#include "engine/write/write_plan.hpp"

namespace bitsieve {

/// Encodes a `WritePlan` into log records, one block at a time, so that its buffers do not grow
/// with the size of the batch.
class RowLogger {
 public:
  /// `table` holds the rows that the database was opened with.
  RowLogger(Codebook& codebook, const RowTable& table);

  /// Writes and commits `plan` as one transaction, and returns the extents of its records.
  /// `row_ids` has one element for each new row.
  std::vector<wal::Extent> write_transaction(const WritePlan& plan, std::span<const RowId> row_ids,
                                             wal::Writer& log, bool should_sync);

 private:
  void sample_stored_rows(const RowTable& table);
  void append_centroids(wal::Writer& log);
  /// Appends one block with as many of `rows` as fit, and returns their count.
  std::size_t append_block(std::span<const WritePlan::NewRow> rows,
                           std::span<const CentroidFitter::Row> projected_rows,
                           std::span<const Bytes> originals, std::span<const RowId> row_ids,
                           wal::Writer& log);
  /// Fills `originals_`, and returns the vectors as they will be read back, that is, after
  /// rounding.
  std::vector<const float*> store_originals(std::span<const WritePlan::NewRow> rows);
  /// Projects rows whose centroids are fixed by a `NodeAssignment`.
  std::span<const CentroidFitter::Row> project_preassigned_rows(
      std::span<const WritePlan::NewRow> rows, std::span<const float* const> vectors);

  /// Assigns a centroid to each row. The result is valid until the next call.
  std::span<const CentroidFitter::Row> assign_centroids(std::span<const WritePlan::NewRow> rows,
                                                        std::span<const float* const> vectors,
                                                        std::span<const RowId> row_ids);
  CentroidFitter::Row reassign_centroid(const ReencodedRow& row);

  Codebook& codebook_;
  RowLayout layout_;
  CentroidFitter fitter_;
  Encoder encoder_;
  /// The codebook's write count as of the last commit. A failed write may have raised it since.
  std::size_t logged_write_count_;

  std::vector<Bytes> originals_;
  ByteWriter fp16_originals_;
  std::vector<std::vector<float>> rounded_vectors_;
  std::vector<float> points_;
  std::vector<CentroidFitter::Row> preassigned_rows_;
  std::vector<CentroidFitter::Row> assigned_rows_;
  std::vector<std::byte> rescore_buffer_;
  ByteWriter codes_;
  ByteWriter text_;
  ByteWriter block_;
  ByteWriter record_;
};

}  // namespace bitsieve
