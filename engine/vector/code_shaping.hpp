#pragma once

#include <optional>

#include "engine/base/thread_pool.hpp"
#include "engine/quantize/noise_shaper.hpp"
#include "engine/vector/vector_index.hpp"

/// Applies a `NoiseShaper` to stored rows. Shaping is optional, so a corrupt row is skipped.
namespace bitsieve {

/// Keeps a shaper that follows the data: it is fitted to the unlinked rows, which show where the
/// data is drifting, and to a sample of the linked ones. It is never saved.
class ShaperCache {
 public:
  /// Returns the shaper for the next `code_count` of `pending_count` codes, after fitting it if
  /// that is due. Returns null if the codes are to stay unshaped for now.
  const NoiseShaper* refresh(const RowTable& rows, const VectorIndex& index, std::size_t code_count,
                             std::size_t pending_count);

 private:
  std::optional<NoiseShaper> shaper_;
  std::size_t codes_since_fit_ = 0;
};

/// Shapes each of `codes`, which is the unshaped code of the row at that index of `locations`.
void shape_row_codes(const NoiseShaper& shaper, const RowTable& rows,
                     std::span<const Location> locations, std::span<std::byte* const> codes,
                     ThreadPool& pool);

}  // namespace bitsieve
