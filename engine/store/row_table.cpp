#include "engine/store/row_table.hpp"

#include <algorithm>
#include <random>

#include "engine/base/check.hpp"
#include "engine/base/pages.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_blocks = (std::size_t{1} << 32) / max_block_rows;

/// The memory per block: a Block in the table, and a Block and an LMDB value in the segment.
constexpr std::size_t bytes_per_block = 2 * sizeof(Block) + sizeof(LmdbFile::Value);

template <typename List, typename Edit>
void edit_copy(std::shared_ptr<const List>& shared_list, Edit edit) {
  auto copy = std::make_shared<List>(*shared_list);
  edit(*copy);
  shared_list = std::move(copy);
}

}  // namespace

Location SegmentBlocks::locate(Position position) const {
  if (position / max_block_rows >= block_numbers.size()) {
    throw_corruption(segment->get_file().get_path(),
                     "its index refers to position {}, which does not exist", position);
  }
  return make_location(block_numbers[position / max_block_rows], position % max_block_rows);
}

double RowTable::get_bytes_per_row() {
  return sizeof(Location) + id_filter_bytes_per_row + double{bytes_per_block} / max_block_rows;
}

std::size_t RowTable::get_memory_bytes() const {
  std::size_t bytes =
      locations_.get_memory_bytes(counters.row_id_limit) + block_limit_ * bytes_per_block;
  for (const auto& segment_blocks : get_segments()) {
    bytes += segment_blocks->segment->get_row_count() * id_filter_bytes_per_row +
             segment_blocks->segment->get_resident_bytes() +
             segment_blocks->segment->indexes.get_memory_bytes();
  }
  for (const auto& buffer : get_buffers()) bytes += buffer->get_memory_bytes();
  return bytes + (context_->rescore_cache ? context_->rescore_cache->get_memory_bytes() : 0);
}

Row RowTable::read_cached_row(Location location, std::vector<std::byte>& scratch) const {
  if (!context_->rescore_cache) return read_row(location);
  scratch.resize(layout_.rescore_bytes);
  context_->rescore_cache->read(get_cache_key(location),
                                get_block(location).rescore + to_index(location) * scratch.size(),
                                scratch.data());
  return {get_block(location), to_index(location), layout_, scratch.data()};
}

std::vector<float> RowTable::read_vectors(std::span<const Location> locations) const {
  prefetch_rows(locations, RowPart::all_columns);
  std::vector<float> vectors;
  std::vector<float> scratch;
  vectors.reserve(locations.size() * get_settings().dim);
  for (const Location location : locations) {
    const auto values = read_vector(location, scratch);
    vectors.insert(vectors.end(), values.begin(), values.end());
  }
  return vectors;
}

void RowTable::prefetch_rows(std::span<const Location> locations, RowPart part) const {
  for (std::size_t first = 0, last = 0; first < locations.size(); first = last) {
    const Location start = locations[first];
    do {
      ++last;
    } while (last < locations.size() && locations[last] > locations[last - 1] &&
             get_block_number(locations[last]) == get_block_number(start));
    const Block& block = get_block(start);
    if (last - first > max_block_rows / 8) {
      advise_memory(part == RowPart::all_columns
                        ? Bytes(block.data, block.byte_count)
                        : Bytes(block.rescore, block.row_count * layout_.rescore_bytes),
                    Advice::will_need);
      continue;
    }
    for (const Location location : locations.subspan(first, last - first)) {
      advise_memory(
          {block.rescore + to_index(location) * layout_.rescore_bytes, layout_.rescore_bytes},
          Advice::will_need);
      if (part == RowPart::rescore_vector) continue;
      advise_memory({block.data + layout_.get_original_offset(block.row_count, to_index(location)),
                     layout_.original_bytes},
                    Advice::will_need);
    }
  }
}

std::vector<Location> RowTable::sample_rows(std::size_t count, std::uint64_t seed) const {
  std::mt19937_64 random(seed);
  std::vector<Location> sample;
  std::size_t remaining_count = size();
  for_each_row([&](Location location) {
    if (random() % remaining_count-- < count - sample.size()) sample.push_back(location);
  });
  return sample;
}

Location RowTable::find(const Id& id) const {
  const RowKey key = compute_row_key(id);
  const bool is_key_hashed = std::holds_alternative<std::string>(id);
  const auto has_id = [&](Location location) {
    return !is_key_hashed || read_row(location).has_id(id);
  };

  // A logged row replaces every older row with its id, so the newest match is decisive.
  for (auto buffer = get_buffers().rbegin(); buffer != get_buffers().rend(); ++buffer) {
    Location newest = invalid_location;
    (*buffer)->find(key, [&](Location location) {
      // The buffer also lists rows that were written after this table was published.
      if (get_block(location).file == &(*buffer)->get_log().get_path() && has_id(location))
        newest = location;
      return newest != invalid_location;
    });
    if (newest != invalid_location) return is_live(newest) ? newest : invalid_location;
  }
  std::vector<Position> positions;
  for (auto segment_blocks = get_segments().rbegin(); segment_blocks != get_segments().rend();
       ++segment_blocks) {
    positions.clear();
    (*segment_blocks)->segment->get_id_index().find(key, positions);
    for (const Position position : positions) {
      const Location location = (*segment_blocks)->locate(position);
      if (is_live(location) && has_id(location)) return location;
    }
  }
  return invalid_location;
}

std::uint32_t RowTable::add_block(const Block& block) {
  while (blocks_[first_free_block_].data != nullptr) ++first_free_block_;
  const std::size_t block_number = first_free_block_;
  if (block_number >= max_blocks)
    throw_invalid_argument("the database is full: the limit is {} blocks of rows", max_blocks - 1);
  block_limit_ = std::max(block_limit_, block_number + 1);
  blocks_.edit(block_number) = block;
  const std::span row_ids(block.row_ids, block.row_count);
  const auto has_gap = [](RowId a, RowId b) { return to_index(a) + 1 != to_index(b); };
  if (std::ranges::adjacent_find(row_ids, has_gap) == row_ids.end())
    blocks_.edit(block_number).first_row_id = row_ids[0];
  block.live_mask.for_each([&](std::size_t index) {
    const RowId row_id = block.row_ids[index];
    if (to_index(row_id) >= counters.row_id_limit)
      throw_corruption(*block.file, "row id {} is out of range", to_index(row_id));
    remove(row_id);
    locations_.edit(row_id) = make_location(block_number, index);
    ++live_row_count_;
  });
  return static_cast<std::uint32_t>(block_number);
}

void RowTable::remove(RowId row_id) {
  if (!is_live(row_id)) return;
  const Location location = std::exchange(locations_.edit(row_id), invalid_location);
  blocks_.edit(get_block_number(location)).live_mask.reset(to_index(location));
  --live_row_count_;
}

void RowTable::set_resume_tokens(ResumeTokens tokens) {
  resume_tokens_ = std::make_shared<ResumeTokens>(std::move(tokens));
}

void RowTable::add_buffer(std::shared_ptr<WriteBuffer> buffer) {
  edit_copy(buffers_, [&](Buffers& list) { list.push_back(std::move(buffer)); });
}

std::size_t RowTable::add_log_block(const Block& block, std::span<const RowKey> keys) {
  const std::uint32_t block_number = add_block(block);
  get_buffers().back()->add(keys, block_number);
  return block_number;
}

void RowTable::add_segment(std::shared_ptr<const Segment> segment, std::span<const Block> blocks) {
  auto segment_blocks = std::make_shared<SegmentBlocks>(SegmentBlocks{std::move(segment), {}});
  for (const Block& block : blocks) segment_blocks->block_numbers.push_back(add_block(block));
  // The last row id of a page is assigned last, so packing is attempted once for each page.
  for (const Block& block : blocks) {
    block.live_mask.for_each([&](std::size_t index) {
      const RowId row_id = block.row_ids[index];
      if ((to_index(row_id) + 1) % RowLocations::row_ids_per_page == 0)
        locations_.pack_page(row_id);
    });
  }
  edit_copy(segments_, [&](Segments& list) { list.push_back(std::move(segment_blocks)); });
}

void RowTable::drop_file(const Path& file) {
  for (std::size_t block_number = 1; block_number < block_limit_; ++block_number) {
    if (blocks_[block_number].file != &file) continue;
    BITSIEVE_CHECK(blocks_[block_number].live_mask.count() == 0);
    blocks_.edit(block_number) = {};
    first_free_block_ = std::min(first_free_block_, block_number);
  }
  edit_copy(segments_, [&](Segments& list) {
    std::erase_if(list, [&](const auto& segment_blocks) {
      return &segment_blocks->segment->get_file().get_path() == &file;
    });
  });
  edit_copy(buffers_, [&](Buffers& list) {
    std::erase_if(list, [&](const auto& buffer) { return &buffer->get_log().get_path() == &file; });
  });
}

}  // namespace bitsieve
