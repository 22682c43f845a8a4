#include "engine/query/exact_scan.hpp"

#include <array>

#include "engine/quantize/int8_prefilter.hpp"
#include "engine/query/query_progress.hpp"
#include "engine/query/read_ahead.hpp"

namespace bitsieve {
namespace {

/// A tile of this many rows fits in the L1 cache together with the queries of an Int8Prefilter.
constexpr std::size_t tile_rows = 16;
constexpr std::size_t rows_per_poll = 512;

/// Scores a tile of rows for all queries: in groups of eight queries through an Int8Prefilter, and
/// for the remaining queries individually.
class TileScorer {
 public:
  explicit TileScorer(std::span<Rescorer* const> rescorers) : rescorers_(rescorers) {
    for (std::size_t first = 0; first + group_size <= rescorers.size(); first += group_size) {
      if (rescorers[first]->get_estimator().get_encoding().rescore != Rescore::int8) break;
      std::array<Estimator*, group_size> estimators{};
      for (std::size_t i = 0; i < group_size; ++i)
        estimators[i] = &rescorers[first + i]->get_estimator();
      prefilters_.emplace_back(estimators);
    }
  }

  void add(Location location, const RescoreVector& vector) {
    for (Rescorer* rescorer : rescorers_.subspan(group_size * prefilters_.size()))
      rescorer->add(location, vector);
    if (prefilters_.empty()) return;
    locations_.push_back(location);
    rows_.emplace_back(vector, rescorers_[0]->get_estimator().get_padded_dim());
    if (rows_.size() == tile_rows) flush();
  }

  void flush() {
    for (std::size_t group = 0; group < prefilters_.size(); ++group) {
      const auto rescorers = rescorers_.subspan(group_size * group, group_size);
      std::array<float, group_size> limits{};
      for (std::size_t i = 0; i < group_size; ++i) limits[i] = rescorers[i]->get_distance_limit();
      for (std::size_t row = 0; row < rows_.size(); ++row) {
        for (unsigned pass_mask = prefilters_[group].compute_pass_mask(rows_[row], limits);
             pass_mask != 0; pass_mask &= pass_mask - 1) {
          rescorers[std::countr_zero(pass_mask)]->add(locations_[row], rows_[row].vector);
        }
      }
    }
    locations_.clear();
    rows_.clear();
  }

 private:
  static constexpr std::size_t group_size = Int8Prefilter::query_count;

  std::span<Rescorer* const> rescorers_;
  std::vector<Int8Prefilter> prefilters_;
  std::vector<Location> locations_;
  std::vector<Int8Prefilter::Row> rows_;
};

/// Scans the originals, one tile at a time for all queries. It is used if the rescore vectors omit
/// dimensions.
void scan_originals(const Selection& selection, Location excluded_location,
                    std::span<Rescorer* const> rescorers) {
  const RowTable& rows = selection.get_rows();
  const Codebook& codebook = *rows.get_context().codebook;
  const Kernels& kernels = get_kernels();
  const std::size_t padded_dim = round_up(codebook.get_dim(), group_dims);
  AlignedVector<float> queries(rescorers.size() * padded_dim);
  for (std::size_t i = 0; i < rescorers.size(); ++i)
    codebook.scale_full_vector(rescorers[i]->get_query(), &queries[i * padded_dim]);

  AlignedVector<float> tile(tile_rows / 2 * padded_dim);
  std::vector<std::pair<Location, float>> tile_entries;
  const auto flush = [&] {
    for (std::size_t i = 0; i < rescorers.size(); ++i) {
      for (std::size_t row = 0; row < tile_entries.size(); ++row) {
        const float distance = kernels.compute_squared_distance(
            &queries[i * padded_dim], &tile[row * padded_dim], padded_dim);
        rescorers[i]->add(tile_entries[row].first,
                          rescorers[i]->get_estimator().bound_original_distance(
                              distance, tile_entries[row].second));
      }
    }
    tile_entries.clear();
  };
  std::vector<float> buffer;
  PollCounter counter(rows_per_poll);
  ReadAhead(selection, RowPart::all_columns).for_each([&](Location location) {
    counter.tick();
    if (location == excluded_location) return;
    tile_entries.emplace_back(location,
                              codebook.scale_full_vector(rows.read_vector(location, buffer),
                                                         &tile[tile_entries.size() * padded_dim]));
    if (tile_entries.size() * padded_dim == tile.size()) flush();
  });
  flush();
}

}  // namespace

void run_exact_scan(const Selection& selection, Location excluded_location,
                    std::span<Rescorer* const> rescorers) {
  if (selection.get_rows().get_settings().is_partially_indexed())
    return scan_originals(selection, excluded_location, rescorers);
  TileScorer scorer(rescorers);
  PollCounter counter(rows_per_poll);
  ReadAhead(selection, RowPart::rescore_vector).for_each([&](Location location) {
    counter.tick();
    if (location != excluded_location)
      scorer.add(location, selection.get_rows().read_row(location).get_rescore_vector());
  });
  scorer.flush();
}

}  // namespace bitsieve
