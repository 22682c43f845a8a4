#include "engine/graph/partition_tree.hpp"

#include <algorithm>

#include "engine/graph/distance_selection.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t max_tree_levels = 8;

/// Returns how many groups of an upper level are searched to find `partition_count` partitions.
std::size_t compute_group_count(std::size_t partition_count) { return 4 + partition_count * 2 / 5; }

}  // namespace

std::size_t PartitionTree::get_memory_bytes() const {
  std::size_t bytes = 0;
  for (const Level& level : levels) bytes += to_bytes(level.ends).size() + level.codes.size();
  return bytes;
}

void PartitionTree::save(ByteWriter& out) const {
  out.write_value<std::uint64_t>(levels.size());
  for (const Level& level : levels) {
    out.write_array(level.ends);
    out.write_array(level.codes);
  }
}

PartitionTree PartitionTree::load(ByteReader& in, const CodeLayout& layout,
                                  std::size_t node_count) {
  PartitionTree tree;
  const auto level_count = in.read_value<std::uint64_t>();
  in.require(level_count <= max_tree_levels, "the partitions have too many levels");
  while (tree.levels.size() < level_count) {
    Level level{in.read_array<std::uint32_t>(), in.read_array<std::byte>()};
    in.require(level.size() > 0 &&
                   level.codes.size() == round_up(level.size(), codes_per_run) * layout.bytes &&
                   std::ranges::is_sorted(level.ends) &&
                   (tree.levels.empty() ? level.ends.back() <= node_count
                                        : level.ends.back() == tree.levels.back().size()),
               "a level of partitions is malformed");
    tree.levels.push_back(std::move(level));
  }
  return tree;
}

std::span<const IndexRange> PartitionFinder::find_nearest(const PartitionTree& tree,
                                                          Estimator& estimator, std::size_t count) {
  ranges_.clear();
  scored_count_ = 0;
  if (tree.levels.empty()) return ranges_;
  const Kernels& simd = estimator.get_simd_kernels();
  const std::size_t code_bytes = CodeLayout(estimator.get_encoding()).bytes;
  ranges_.push_back({0, static_cast<std::uint32_t>(tree.levels.back().size())});
  for (std::size_t height = tree.levels.size(); height-- > 0;) {
    const PartitionTree::Level& level = tree.levels[height];
    const auto get_code = [&](std::size_t index) { return &level.codes[index * code_bytes]; };
    scanner_.select_runs(ranges_, round_up(level.size(), codes_per_run), get_code);
    const auto distances = scanner_.score(estimator);
    scored_count_ += distances.size();

    const std::size_t rank = height == 0 ? count : compute_group_count(count);
    const float limit = simd.find_rank_limit(distances.data(), distances.size(), rank);
    ranges_.clear();
    for_each_below(
        simd, distances, [=] { return limit; },
        [&](std::size_t position) {
          // Many partitions are at one distance if they hold copies of one vector.
          const std::size_t index = scanner_.get_index(position);
          if (index < level.size() && ranges_.size() < 2 * rank)
            ranges_.push_back(level.get_range(index));
        });
  }
  // A run that two partitions share is scanned with the one that has most of it.
  const auto round_to_run = [&](std::size_t index) {
    return static_cast<std::uint32_t>(
        std::min(tree.get_node_count(),
                 round_up(index + codes_per_run / 2 + 1, codes_per_run) - codes_per_run));
  };
  for (IndexRange& range : ranges_) range = {round_to_run(range.first), round_to_run(range.last)};
  return ranges_;
}

}  // namespace bitsieve
