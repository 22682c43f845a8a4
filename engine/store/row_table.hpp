#pragma once

#include <memory>
#include <vector>

#include "engine/base/cow_array.hpp"
#include "engine/base/lease.hpp"
#include "engine/store/rescore_cache.hpp"
#include "engine/store/resume_tokens.hpp"
#include "engine/store/row_locations.hpp"
#include "engine/store/segment.hpp"
#include "engine/store/write_buffer.hpp"

namespace bitsieve {

/// A segment, with the numbers that a RowTable gave its blocks.
struct SegmentBlocks {
  std::shared_ptr<const Segment> segment;
  std::vector<std::uint32_t> block_numbers;

  Location locate(Position position) const;
};

enum class RowPart : std::uint8_t { rescore_vector, all_columns };

/// The state that all RowTables of one epoch share.
struct TableContext {
  Settings settings;
  std::shared_ptr<const Codebook> codebook;
  /// Whether segments keep a copy of their rescore vectors in memory.
  bool is_resident = false;
  /// Null unless `OpenOptions::rescore_memory_bytes` is a nonzero budget below `whole_tier`.
  std::shared_ptr<RescoreCache> rescore_cache{};
};

/// The live rows as of one commit, and their locations. A copy is cheap, shares all unmodified
/// state, and keeps the files that it refers to readable.
class RowTable {
 public:
  using Segments = std::vector<std::shared_ptr<const SegmentBlocks>>;
  using Buffers = std::vector<std::shared_ptr<WriteBuffer>>;

  explicit RowTable(TableContext context)
      : layout_(context.settings), context_(std::make_shared<TableContext>(std::move(context))) {}

  const TableContext& get_context() const { return *context_; }
  const Settings& get_settings() const { return context_->settings; }
  const RowLayout& get_layout() const { return layout_; }
  std::size_t size() const { return live_row_count_; }
  std::size_t get_memory_bytes() const;
  /// Returns the maximum contribution to `get_memory_bytes` of one row in a full segment block.
  static double get_bytes_per_row();
  const Segments& get_segments() const { return *segments_; }
  /// Returns the write buffers, oldest first.
  const Buffers& get_buffers() const { return *buffers_; }

  bool is_live(RowId row_id) const { return locate(row_id) != invalid_location; }
  bool is_live(Location location) const {
    return get_block(location).live_mask.test(to_index(location));
  }

  /// Returns `invalid_location` if `row_id` is not live.
  Location locate(RowId row_id) const { return locations_[row_id]; }
  /// Returns the location of the live row with `id`, or `invalid_location`. `id` must be of the
  /// table's id kind.
  Location find(const Id& id) const;
  Row read_row(Location location) const {
    return {get_block(location), to_index(location), layout_};
  }
  /// Reads the row through the rescore cache, if there is one. The result may point into `scratch`.
  Row read_cached_row(Location location, std::vector<std::byte>& scratch) const;
  bool is_cached(Location location) const {
    return context_->rescore_cache && context_->rescore_cache->contains(get_cache_key(location));
  }
  RowVersion get_version(Location location) const {
    return get_block(location).get_version(to_index(location), layout_);
  }
  Id read_id(Location location) const { return read_row(location).read_id(counters.id_kind); }
  Record read_record(Location location) const {
    return read_row(location).read_record(counters.id_kind, *context_->codebook);
  }
  /// The result may point into `scratch`.
  std::span<const float> read_vector(Location location, std::vector<float>& scratch) const {
    return read_row(location).read_vector(*context_->codebook, scratch);
  }
  /// Returns the concatenated vectors of the rows at `locations`.
  std::vector<float> read_vectors(std::span<const Location> locations) const;
  /// Starts an asynchronous disk read of `part` of the rows at `locations`.
  void prefetch_rows(std::span<const Location> locations, RowPart part) const;
  /// Returns a uniform random sample of up to `count` live rows, in storage order.
  std::vector<Location> sample_rows(std::size_t count, std::uint64_t seed) const;

  const Block& get_block(Location location) const { return blocks_[get_block_number(location)]; }
  RowId get_row_id(Location location) const {
    return get_block(location).get_row_id(to_index(location));
  }

  /// Returns the exclusive upper bound of block numbers. An unused number has an empty block.
  std::size_t get_block_limit() const { return block_limit_; }
  const Block& get_block_by_number(std::size_t number) const { return blocks_[number]; }

  template <typename Visit>
  void for_each_row(Visit visit) const {
    for (std::size_t number = 1; number < block_limit_; ++number) {
      blocks_[number].live_mask.for_each(
          [&](std::size_t index) { visit(make_location(number, index)); });
    }
  }

  const ResumeTokens& get_resume_tokens() const { return *resume_tokens_; }
  void set_resume_tokens(ResumeTokens tokens);

  void add_buffer(std::shared_ptr<WriteBuffer> buffer);
  /// Adds a block of the newest buffer, and returns its number.
  std::size_t add_log_block(const Block& block, std::span<const RowKey> keys);
  /// Adds `segment`. Each live row of its `blocks` replaces any row with the same row id.
  void add_segment(std::shared_ptr<const Segment> segment, std::span<const Block> blocks);
  void remove(RowId row_id);
  /// Removes the segment or buffer of `file`, which must have no live rows.
  void drop_file(const Path& file);

  CommitCounters counters;
  /// While it exists, no centroid that a row of this table uses is replaced. Only a writer sets it.
  std::shared_ptr<Lease> centroid_lease;

 private:
  std::uint32_t add_block(const Block& block);

  std::uint64_t get_cache_key(Location location) const {
    return get_block(location).serial * max_block_rows + to_index(location);
  }

  RowLayout layout_;
  std::shared_ptr<const TableContext> context_;
  std::size_t live_row_count_ = 0;
  RowLocations locations_;
  CowArray<Block> blocks_;
  std::size_t block_limit_ = 1;
  std::size_t first_free_block_ = 1;
  std::shared_ptr<const Segments> segments_ = std::make_shared<Segments>();
  std::shared_ptr<const Buffers> buffers_ = std::make_shared<Buffers>();
  std::shared_ptr<const ResumeTokens> resume_tokens_ = std::make_shared<ResumeTokens>();
};

}  // namespace bitsieve
