#pragma once

#include <vector>

#include "engine/store/row_table.hpp"

namespace bitsieve {

/// Returns the segments that the next checkpoint should merge with the rows of the closed logs:
/// those with the largest fraction of deleted rows, and small ones once there are enough of similar
/// size. If `is_full_compaction` is set, one deleted row qualifies a segment. The selected bytes
/// are bounded, so some segments may remain for a later checkpoint.
std::vector<const SegmentBlocks*> select_segments_to_merge(const RowTable& rows,
                                                           std::size_t write_buffer_bytes,
                                                           bool is_full_compaction);

}  // namespace bitsieve
