#include "engine/sizing/footprint.hpp"

#include <cmath>

#include "engine/evaluation/calibrate.hpp"
#include "engine/schema/validation.hpp"

namespace bitsieve {
namespace {

constexpr double page_bytes = 4096;
/// The fixed size of a segment: its B-tree, the page padding of its small values, and its trailer.
constexpr double segment_overhead_bytes = 10 * page_bytes;
constexpr double rows_per_segment = 24'000;
/// The size of the manifest, an empty log and the upper graph layers.
constexpr double fixed_overhead_bytes = 5 * page_bytes;
constexpr double typical_centroid_count = 24;
/// One row in 128 is in the upper layers, with a node id and about ten links.
constexpr double layer_bytes_per_row = 0.25;
constexpr double rows_per_partition = 90;

Footprint compute_footprint(std::size_t row_count, const Settings& settings,
                            std::size_t text_bytes) {
  const auto rows = static_cast<double>(row_count);
  const auto compute_total_bytes = [rows](double row_bytes) {
    return static_cast<std::size_t>(rows * row_bytes);
  };
  const RowLayout layout(settings);
  const auto graph_layout = GraphLayout::make(settings, settings.degree);
  const double graph_row_bytes =
      static_cast<double>(graph_layout.get_node_bytes()) + layer_bytes_per_row +
      static_cast<double>(graph_layout.code.bytes + sizeof(std::uint32_t)) / rows_per_partition;
  const auto row_text_bytes =
      static_cast<double>(text_bytes + (text_bytes > 0 ? text_header_bytes : 0));
  const double block_bytes =
      static_cast<double>(layout.get_text_offset(max_block_rows)) + max_block_rows * row_text_bytes;
  // LMDB stores a block in whole pages, after a 16-byte page header.
  const double stored_row_bytes =
      std::ceil((block_bytes + 16) / page_bytes) * page_bytes / max_block_rows;
  const double codebook_bytes = std::min(typical_centroid_count, rows) *
                                static_cast<double>(settings.get_padded_dim() * sizeof(float));

  Footprint footprint{row_count};
  footprint.graph.disk_bytes = compute_total_bytes(graph_row_bytes);
  // Each row's node id and liveness bit are not saved.
  footprint.graph.memory_bytes = compute_total_bytes(graph_row_bytes + sizeof(NodeId) + 1.0 / 8);
  footprint.rescore.disk_bytes = row_count * layout.rescore_bytes;
  footprint.originals.disk_bytes = row_count * layout.original_bytes;
  footprint.other.memory_bytes = compute_total_bytes(RowTable::get_bytes_per_row());
  footprint.other.disk_bytes =
      compute_total_bytes(stored_row_bytes + sizeof(RowId) + sizeof(IdEntry) +
                          id_filter_bytes_per_row) -
      footprint.rescore.disk_bytes - footprint.originals.disk_bytes +
      static_cast<std::size_t>(std::ceil(rows / rows_per_segment) * segment_overhead_bytes +
                               fixed_overhead_bytes + codebook_bytes);
  for (const TierFootprint* tier :
       {&footprint.graph, &footprint.rescore, &footprint.originals, &footprint.other}) {
    footprint.memory_bytes += tier->memory_bytes;
    footprint.disk_bytes += tier->disk_bytes;
  }

  // The constants give default searches with k = 10 on the benchmarks' text embeddings to within
  // a factor of about three. Shorter codes have wider error bounds,
  // so more rows are rescored.
  const double dimension_ratio = 768 / static_cast<double>(settings.get_padded_dim());
  const double code_reads = 20 * std::pow(rows, 0.48) * std::pow(dimension_ratio, 0.3);
  const double rescore_reads = 1.7 * std::pow(rows, 0.27) * std::pow(dimension_ratio, 0.6);
  footprint.graph.reads = row_count < min_calibrated_rows ? rows : std::min(rows, code_reads);
  footprint.rescore.reads = std::min(rows, std::max(20.0, rescore_reads));
  if (settings.originals != Originals::none) {
    const double original_reads = settings.rescore == Rescore::int8   ? 11
                                  : settings.rescore == Rescore::int4 ? 18
                                                                      : 30;
    footprint.originals.reads = settings.is_reduced()
                                    ? footprint.rescore.reads
                                    : std::min(original_reads, footprint.rescore.reads);
  }
  return footprint;
}

}  // namespace

Footprint plan(const PlanOptions& options) {
  const OpenOptions open_options{.dim = options.dim,
                                 .rescore = options.rescore,
                                 .originals = options.originals,
                                 .index_dim = options.index_dim,
                                 .degree = options.degree};
  check_options(open_options);
  if (options.rows > max_row_ids)
    throw_invalid_parameter({"rows"}, "rows must be at most {}, got {}", max_row_ids, options.rows);
  constexpr std::size_t max_text_bytes = max_document_bytes + max_metadata_bytes + max_id_bytes;
  if (options.text_bytes > max_text_bytes) {
    throw_invalid_parameter({"text_bytes"}, "text_bytes must be at most {}, got {}", max_text_bytes,
                            options.text_bytes);
  }
  const Settings settings = make_settings(open_options);
  Footprint footprint = compute_footprint(options.rows, settings, options.text_bytes);
  if (options.ram_bytes) {
    const auto max_rows = static_cast<double>(max_row_ids);
    const double row_bytes =
        static_cast<double>(compute_footprint(max_row_ids, settings, 0).memory_bytes) / max_rows;
    footprint.fits = footprint.memory_bytes <= *options.ram_bytes;
    footprint.most_rows = static_cast<std::size_t>(
        std::min(max_rows, static_cast<double>(*options.ram_bytes) / row_bytes));
  }
  return footprint;
}

Footprint estimate_footprint(const RowTable& source, const Settings& target) {
  std::size_t text_bytes = 0;
  std::size_t row_count = 0;
  for (std::size_t block_number = 1; block_number < source.get_block_limit(); ++block_number) {
    const Block& block = source.get_block_by_number(block_number);
    if (block.row_count > 0)
      text_bytes += block.byte_count - source.get_layout().get_text_offset(block.row_count);
    row_count += block.row_count;
  }
  const std::size_t mean_text_bytes = text_bytes / std::max<std::size_t>(row_count, 1);
  return plan({.rows = source.size(),
               .dim = target.dim,
               .index_dim = target.index_dim,
               .rescore = target.rescore,
               .originals = target.originals,
               .degree = target.degree == 0 ? std::nullopt : std::optional(target.degree),
               .text_bytes = mean_text_bytes - std::min(mean_text_bytes, text_header_bytes)});
}

}  // namespace bitsieve
