#include "engine/maintenance/compaction.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace bitsieve {
namespace {

/// Bounds the duration of a checkpoint, for which writers wait when the write buffer is full.
constexpr double max_merged_bytes = 512 << 20;
/// Segments with deleted rows are rewritten while deleted bytes exceed this fraction of live bytes.
constexpr double max_deleted_fraction = 0.1;
/// The number of small segments of one size class that are merged together. Each merge multiplies
/// the size by about this factor, so a row is rewritten only a few times.
constexpr std::size_t merge_width = 8;
/// A lookup of a string id searches every segment, so the segment size grows with the database.
constexpr double target_segment_count = 128;

struct SegmentUsage {
  const SegmentBlocks* segment_blocks;
  double live_bytes;
  double deleted_bytes;

  double get_deleted_fraction() const { return deleted_bytes / (live_bytes + deleted_bytes); }
};

SegmentUsage compute_segment_usage(const SegmentBlocks& segment_blocks, const RowTable& rows) {
  std::size_t live_row_count = 0;
  for (const std::uint32_t number : segment_blocks.block_numbers)
    live_row_count += rows.get_block_by_number(number).live_mask.count();
  const double row_bytes = static_cast<double>(segment_blocks.segment->get_file().size()) /
                           static_cast<double>(segment_blocks.segment->get_row_count());
  return {
      &segment_blocks, row_bytes * static_cast<double>(live_row_count),
      row_bytes * static_cast<double>(segment_blocks.segment->get_row_count() - live_row_count)};
}

}  // namespace

std::vector<const SegmentBlocks*> select_segments_to_merge(const RowTable& rows,
                                                           std::size_t write_buffer_bytes,
                                                           bool is_full_compaction) {
  std::vector<SegmentUsage> usages;
  double live_bytes = 0;
  double deleted_bytes = 0;
  for (const auto& segment_blocks : rows.get_segments()) {
    usages.push_back(compute_segment_usage(*segment_blocks, rows));
    live_bytes += usages.back().live_bytes;
    deleted_bytes += usages.back().deleted_bytes;
  }
  std::stable_sort(usages.begin(), usages.end(), [](const SegmentUsage& a, const SegmentUsage& b) {
    return a.get_deleted_fraction() > b.get_deleted_fraction();
  });

  std::vector<const SegmentBlocks*> selected_segments;
  double selected_bytes = 0;
  // The old and the new segments are briefly on disk together. The merged bytes are therefore
  // limited to a fraction of the database. The closed logs count towards that budget, unless
  // deleted rows have reached twice `max_deleted_fraction`.
  const double budget_bytes =
      is_full_compaction
          ? max_merged_bytes
          : std::min(max_merged_bytes,
                     std::max(2 * static_cast<double>(write_buffer_bytes), live_bytes / 10));
  if (!is_full_compaction && deleted_bytes < 2 * max_deleted_fraction * live_bytes) {
    for (const auto& buffer : std::span(rows.get_buffers()).first(rows.get_buffers().size() - 1)) {
      selected_bytes += static_cast<double>(buffer->get_log().size());
    }
  }
  const auto select_segment = [&](const SegmentUsage& usage) {
    if (selected_bytes > 0 && selected_bytes + usage.live_bytes > budget_bytes) return;
    selected_segments.push_back(usage.segment_blocks);
    selected_bytes += usage.live_bytes;
    deleted_bytes -= usage.deleted_bytes;
  };
  const double small_segment_bytes = std::min(
      max_merged_bytes / 4,
      std::max(static_cast<double>(write_buffer_bytes) / 4, live_bytes / target_segment_count));
  std::map<int, std::vector<SegmentUsage>> small_segments_by_size_class;
  for (const SegmentUsage& usage : usages) {
    if (usage.deleted_bytes > 0 && (usage.live_bytes == 0 || is_full_compaction ||
                                    deleted_bytes > max_deleted_fraction * live_bytes)) {
      select_segment(usage);
    } else if (usage.live_bytes < small_segment_bytes) {
      // Each size class spans a factor of 2^3, which is `merge_width`.
      small_segments_by_size_class[std::ilogb(usage.live_bytes) / 3].push_back(usage);
    }
  }
  for (const auto& [size_class, similar_segments] : small_segments_by_size_class) {
    if (similar_segments.size() < merge_width || selected_bytes > budget_bytes) continue;
    for (const SegmentUsage& usage : std::span(similar_segments).first(merge_width)) {
      selected_segments.push_back(usage.segment_blocks);
      selected_bytes += usage.live_bytes;
    }
  }
  return selected_segments;
}

}  // namespace bitsieve
