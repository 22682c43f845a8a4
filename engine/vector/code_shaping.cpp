#include "engine/vector/code_shaping.hpp"

#include <algorithm>

#include "engine/base/checksum.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t rows_per_shaping_task = 32;
/// Fewer new codes do not repay the fitting of a shaper, and are shaped by the next reordering.
constexpr std::size_t min_codes_for_first_fit = 256;
/// A shaper is fitted again after this many codes, or one for every `rows_per_code_per_fit` rows.
constexpr std::size_t min_codes_per_fit = 16'384;
constexpr std::size_t rows_per_code_per_fit = 8;

/// Appends the rescore vector at `location` to `vectors`. Returns false if it is corrupt.
bool append_intact_vector(const RowTable& rows, Location location,
                          std::vector<RescoreVector>& vectors) {
  try {
    vectors.push_back(rows.read_row(location).get_rescore_vector());
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corruption) throw;
    return false;
  }
}

/// Returns nothing if the encoding or the row count does not allow a shaper.
std::optional<NoiseShaper> fit_noise_shaper(const RowTable& rows, const VectorIndex& index) {
  if (!NoiseShaper::supports(rows.get_settings())) return std::nullopt;
  std::vector<Location> locations;
  const std::size_t node_limit = index.live_nodes.get_limit();
  const std::size_t max_unlinked_count =
      NoiseShaper::max_sample_size -
      std::min(index.live_nodes.size(), NoiseShaper::max_sample_size / 2);
  for (const UnlinkedRow& row : index.unlinked_rows.get_rows()) {
    if (locations.size() == max_unlinked_count) break;
    if (rows.is_live(row.location)) locations.push_back(row.location);
  }
  const std::size_t stride =
      index.live_nodes.size() / (NoiseShaper::max_sample_size - locations.size() + 1) + 1;
  for (std::size_t first = 0; first < node_limit; first += stride) {
    const NodeId node_id = to_node_id(first + mix_hash(first) % stride);
    if (index.live_nodes.accepts(node_id))
      locations.push_back(rows.locate(index.graph->get_row_id(node_id)));
  }
  if (locations.size() < NoiseShaper::min_sample_size) return std::nullopt;
  std::ranges::sort(locations);
  rows.prefetch_rows(locations, RowPart::rescore_vector);
  std::vector<RescoreVector> sample;
  for (const Location location : locations) append_intact_vector(rows, location, sample);
  return NoiseShaper(*index.codebook, sample);
}

}  // namespace

const NoiseShaper* ShaperCache::refresh(const RowTable& rows, const VectorIndex& index,
                                        std::size_t code_count, std::size_t pending_count) {
  codes_since_fit_ += code_count;
  const std::size_t max_code_count =
      std::max(min_codes_per_fit, rows.size() / rows_per_code_per_fit);
  if (shaper_ ? codes_since_fit_ >= max_code_count : pending_count >= min_codes_for_first_fit) {
    shaper_.reset();
    if (auto shaper = fit_noise_shaper(rows, index)) shaper_.emplace(std::move(*shaper));
    codes_since_fit_ = 0;
  }
  return shaper_ ? &*shaper_ : nullptr;
}

void shape_row_codes(const NoiseShaper& shaper, const RowTable& rows,
                     std::span<const Location> locations, std::span<std::byte* const> codes,
                     ThreadPool& pool) {
  const std::size_t task_count = (codes.size() + rows_per_shaping_task - 1) / rows_per_shaping_task;
  pool.for_each(task_count, [&](std::size_t task, std::size_t) {
    std::vector<RescoreVector> vectors;
    std::vector<std::byte*> intact_codes;
    const std::size_t first = task * rows_per_shaping_task;
    for (std::size_t i = first; i < std::min(codes.size(), first + rows_per_shaping_task); ++i) {
      if (append_intact_vector(rows, locations[i], vectors)) intact_codes.push_back(codes[i]);
    }
    shaper.shape_codes(vectors, intact_codes);
  });
}

}  // namespace bitsieve
