#include "engine/write/row_logger.hpp"

#include <algorithm>
#include <ranges>

#include "engine/base/progress_phase.hpp"

namespace bitsieve {
namespace {

constexpr std::size_t removals_per_record = 1 << 16;

/// Returns the tags by which `CentroidFitter` identifies these rows.
std::vector<std::uint32_t> make_tags(std::span<const RowId> row_ids) {
  std::vector<std::uint32_t> tags;
  for (const RowId row_id : row_ids) tags.push_back(static_cast<std::uint32_t>(to_index(row_id)));
  return tags;
}

}  // namespace

RowLogger::RowLogger(Codebook& codebook, const RowTable& table)
    : codebook_(codebook),
      layout_(table.get_layout()),
      fitter_(codebook),
      encoder_(codebook),
      logged_write_count_(codebook.get_write_count()) {
  sample_stored_rows(table);
}

// Passes a sample of a small table to the fitter. Otherwise, if each process adds only a few rows,
// the fitter would never have enough rows to fit centroids.
void RowLogger::sample_stored_rows(const RowTable& table) {
  constexpr std::size_t max_sampled_table_rows = 4096;
  if (table.size() > max_sampled_table_rows) return;
  const auto locations = table.sample_rows(fitter_.get_capacity() / 4, 0);
  const auto stored_values = table.read_vectors(locations);
  std::vector<RowId> row_ids;
  for (const Location location : locations) row_ids.push_back(table.get_row_id(location));
  std::vector<const float*> vectors;
  for (std::size_t offset = 0; offset < stored_values.size(); offset += codebook_.get_dim())
    vectors.push_back(&stored_values[offset]);
  if (!vectors.empty()) fitter_.assign_centroids(vectors, make_tags(row_ids));
}

// The error bounds hold for the vector that was encoded, so that must be the same rounded vector
// from which the exact score is computed.
std::vector<const float*> RowLogger::store_originals(std::span<const WritePlan::NewRow> rows) {
  const Encoding& encoding = layout_.encoding;
  std::vector<const float*> vectors;
  originals_.clear();
  fp16_originals_.clear();
  for (const auto& row : rows) {
    const auto vector = row.request->batch->vectors.subspan(row.index * encoding.dim, encoding.dim);
    vectors.push_back(vector.data());
    originals_.push_back(encoding.originals == Originals::fp32 ? to_bytes(vector) : Bytes{});
    if (encoding.originals == Originals::fp16) write_fp16_vector(encoding, vector, fp16_originals_);
  }
  if (encoding.originals != Originals::fp16) return vectors;
  rounded_vectors_.resize(std::max(rounded_vectors_.size(), rows.size()));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    originals_[i] =
        fp16_originals_.get_bytes().subspan(i * layout_.original_bytes, layout_.original_bytes);
    vectors[i] = read_original(encoding, originals_[i], rounded_vectors_[i]).data();
  }
  return vectors;
}

std::span<const CentroidFitter::Row> RowLogger::project_preassigned_rows(
    std::span<const WritePlan::NewRow> rows, std::span<const float* const> vectors) {
  points_.resize(rows.size() * codebook_.get_padded_dim());
  preassigned_rows_.clear();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    float* const point = &points_[i * codebook_.get_padded_dim()];
    preassigned_rows_.push_back({point, codebook_.project({vectors[i], codebook_.get_dim()}, point),
                                 rows[i].request->node_assignments[rows[i].index].centroid});
  }
  return preassigned_rows_;
}

CentroidFitter::Row RowLogger::reassign_centroid(const ReencodedRow& row) {
  if (ReplacementCentroid* replacement = row.replacement) {
    if (!replacement->index) {
      replacement->index = fitter_.add_centroid(replacement->values, replacement->squared_radius);
    }
    if (replacement->index) return {row.point, row.norm, *replacement->index};
  }
  return {row.point, row.norm, fitter_.find_nearest_centroid(row.point)};
}

std::span<const CentroidFitter::Row> RowLogger::assign_centroids(
    std::span<const WritePlan::NewRow> rows, std::span<const float* const> vectors,
    std::span<const RowId> row_ids) {
  if (rows[0].has_node_assignment()) return project_preassigned_rows(rows, vectors);
  const auto is_reencoded = [](const WritePlan::NewRow& row) {
    return !row.request->reencoded.empty();
  };
  if (std::ranges::none_of(rows, is_reencoded))
    return fitter_.assign_centroids(vectors, make_tags(row_ids));

  // A group commit may mix new rows with rows that are encoded again.
  std::vector<const float*> new_vectors;
  std::vector<RowId> new_row_ids;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (is_reencoded(rows[i])) continue;
    new_vectors.push_back(vectors[i]);
    new_row_ids.push_back(row_ids[i]);
  }
  std::span<const CentroidFitter::Row> fitted_rows;
  if (!new_vectors.empty())
    fitted_rows = fitter_.assign_centroids(new_vectors, make_tags(new_row_ids));
  assigned_rows_.clear();
  for (std::size_t fitted_index = 0; const auto& row : rows) {
    assigned_rows_.push_back(is_reencoded(row)
                                 ? reassign_centroid(row.request->reencoded[row.index])
                                 : fitted_rows[fitted_index++]);
  }
  return assigned_rows_;
}

void RowLogger::append_centroids(wal::Writer& log) {
  if (logged_write_count_ == codebook_.get_write_count()) return;
  std::vector<std::size_t> indexes;
  for (std::size_t index = 0; index < codebook_.size(); ++index) {
    if (codebook_.get_write_count(index) > logged_write_count_) indexes.push_back(index);
  }
  // In the order of creation, an anchor precedes the centroids that use it.
  std::ranges::sort(indexes, {},
                    [&](std::size_t index) { return codebook_.get_write_count(index); });
  for (const std::size_t index : indexes) {
    block_.clear();
    codebook_.save(index, index + 1, block_);
    log.append(encode_record(CentroidsRecord{block_.get_bytes()}, record_));
  }
}

std::size_t RowLogger::append_block(std::span<const WritePlan::NewRow> rows,
                                    std::span<const CentroidFitter::Row> projected_rows,
                                    std::span<const Bytes> originals,
                                    std::span<const RowId> row_ids, wal::Writer& log) {
  rescore_buffer_.resize(std::max(rescore_buffer_.size(), rows.size() * layout_.rescore_bytes));
  codes_.clear();
  text_.clear();
  std::vector<RowKey> keys;
  std::vector<RowBytes> row_bytes;
  std::vector<std::size_t> text_ends{0};
  for (std::size_t i = 0; i < rows.size() && text_.size() < block_text_limit_bytes; ++i) {
    const auto rescore_bytes =
        std::span(rescore_buffer_).subspan(i * layout_.rescore_bytes, layout_.rescore_bytes);
    const RescoreVector vector = encoder_.encode(
        projected_rows[i].projected, projected_rows[i].norm, projected_rows[i].centroid,
        codes_.append_zeros(CodeLayout(layout_.encoding).bytes), &rescore_bytes[sizeof(RowHeader)]);
    const auto& [request, index] = rows[i];
    keys.push_back(finish_row(*request->batch, index, originals[i], vector, rescore_bytes, text_));
    row_bytes.push_back({rescore_bytes, originals[i], {}, request->versions[index]});
    text_ends.push_back(text_.size());
  }
  for (std::size_t i = 0; i < row_bytes.size(); ++i) {
    row_bytes[i].text = text_.get_bytes().subspan(text_ends[i], text_ends[i + 1] - text_ends[i]);
  }
  block_.clear();
  write_block(row_bytes, row_ids.first(row_bytes.size()), 0, block_);
  log.append(encode_record(RowsRecord{keys, codes_.get_bytes(), block_.get_bytes()}, record_));
  return row_bytes.size();
}

std::vector<wal::Extent> RowLogger::write_transaction(const WritePlan& plan,
                                                      std::span<const RowId> row_ids,
                                                      wal::Writer& log, bool should_sync) {
  for (const auto [keys, removed_row_ids] :
       std::views::zip(plan.removed_keys | std::views::chunk(removals_per_record),
                       plan.removed_row_ids | std::views::chunk(removals_per_record))) {
    log.append(encode_record(RemovalRecord{keys, removed_row_ids}, record_));
  }
  if (!plan.removed_row_ids.empty()) fitter_.remove_rows(make_tags(plan.removed_row_ids));
  if (codebook_.size() == 0 && !plan.new_rows.empty()) codebook_.set_scale(plan.scale.value());
  const ProgressPhase phase("writing rows", plan.new_rows.size());
  std::size_t first_row = 0;
  for (const std::span<const WritePlan::NewRow> rows :
       plan.new_rows | std::views::chunk(fitter_.get_capacity())) {
    if (first_row > 0) phase.report(first_row);
    const auto vectors = store_originals(rows);
    const auto projected_rows =
        assign_centroids(rows, vectors, row_ids.subspan(first_row, rows.size()));
    for (std::size_t written_count = 0; written_count < rows.size();) {
      written_count += append_block(rows.subspan(written_count) | std::views::take(max_block_rows),
                                    projected_rows.subspan(written_count),
                                    std::span(originals_).subspan(written_count),
                                    row_ids.subspan(first_row + written_count), log);
    }
    first_row += rows.size();
  }
  append_centroids(log);
  if (!plan.token_changes.empty())
    log.append(encode_record(TokensRecord{plan.token_changes}, record_));
  auto extents = log.commit(encode_record(CommitRecord{plan.counters}, record_),
                            should_sync ? "a write" : nullptr);
  logged_write_count_ = codebook_.get_write_count();
  return extents;
}

}  // namespace bitsieve
