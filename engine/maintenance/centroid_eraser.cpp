#include "engine/maintenance/centroid_eraser.hpp"

#include <algorithm>
#include <bitset>
#include <limits>
#include <random>

#include "engine/base/progress_phase.hpp"
#include "engine/maintenance/epoch_writer.hpp"
#include "engine/quantize/centroid_support.hpp"
#include "engine/write/reencoding.hpp"

namespace bitsieve {
namespace {

/// The number of rows sampled per centroid for `is_centroid_supported`.
constexpr std::size_t support_sample_rows = 256;
constexpr std::size_t reencoded_rows_per_write = 1024;
constexpr std::size_t reencoded_bytes_per_write = 16 << 20;

/// A cluster with fewer rows does not justify a rebuild to free codebook capacity for its centroid.
constexpr std::size_t min_cluster_rows = 8;
/// Rows move to existing centroids if their squared residuals grow by at most this factor.
constexpr double max_cost_growth = 1.1;

/// Returns the factors of the live row `row_id`, from memory if it has a node.
CodeFactors read_row_factors(const Snapshot& snapshot, RowId row_id) {
  const VectorIndex& index = snapshot.vector_index;
  if (const NodeId node_id = index.find_live_node(row_id); node_id != invalid_node_id)
    return index.graph->get_code_layout().read_factors(index.graph->get_code(node_id));
  return snapshot.rows->read_row(snapshot.rows->locate(row_id)).get_rescore_vector().factors;
}

bool has_deleted_rows(const RowTable& rows) { return rows.counters.change_count != rows.size(); }

/// A uniform sample of live rows, plus the row with the smallest residual.
class RowSample {
 public:
  void add_row(RowId row_id, float residual_scale, std::minstd_rand& random) {
    if (residual_scale < min_residual_scale_) {
      min_residual_scale_ = residual_scale;
      nearest_row_id_ = row_id;
    }
    if (++row_count_ <= support_sample_rows) return row_ids_.push_back(row_id);
    if (const std::size_t index = random() % row_count_; index < support_sample_rows)
      row_ids_[index] = row_id;
  }

  std::size_t get_row_count() const { return row_count_; }

  /// Returns pointers to the decoded rescore vectors of the sample, which it stores in `values`.
  std::vector<const float*> read_points(const Snapshot& snapshot,
                                        AlignedVector<float>& values) const {
    std::vector<Location> locations;
    for (const RowId row_id : row_ids_) locations.push_back(snapshot.rows->locate(row_id));
    if (nearest_row_id_ != invalid_row_id && !std::ranges::contains(row_ids_, nearest_row_id_)) {
      locations.push_back(snapshot.rows->locate(nearest_row_id_));
    }
    std::ranges::sort(locations);
    snapshot.rows->prefetch_rows(locations, RowPart::rescore_vector);
    const std::size_t padded_dim = snapshot.vector_index.codebook->get_padded_dim();
    values.resize(locations.size() * padded_dim);
    std::vector<const float*> points;
    for (const Location location : locations) {
      float* const point = &values[points.size() * padded_dim];
      decode_rescore_vector(*snapshot.vector_index.codebook,
                            snapshot.rows->read_row(location).get_rescore_vector(), point);
      points.push_back(point);
    }
    return points;
  }

 private:
  std::vector<RowId> row_ids_;
  std::size_t row_count_ = 0;
  RowId nearest_row_id_ = invalid_row_id;
  float min_residual_scale_ = std::numeric_limits<float>::infinity();
};

/// The centroids to erase, and the replacement centroids for their rows.
class ErasurePlan {
 public:
  explicit ErasurePlan(const Snapshot& snapshot)
      : centroid_count_(snapshot.vector_index.codebook->size()) {
    if (!has_deleted_rows(*snapshot.rows)) return;
    sample_live_rows(snapshot);
    const Codebook& codebook = *snapshot.vector_index.codebook;
    const ProgressPhase phase("checking centroids", centroid_count_);
    for (std::size_t index = 0; index < centroid_count_; ++index) {
      phase.report(index);
      if (codebook.is_zero(index) || codebook.is_erased(index)) continue;
      is_unsupported_[index] = !has_support(snapshot, index, member_samples_[index]) &&
                               !has_support(snapshot, index, dependent_samples_[index]);
      // A row's stored offset depends on the anchor of its centroid.
      is_erased[index] = is_unsupported_[index] || codebook.is_excluded(index);
    }
    for (std::size_t index = 0; index < centroid_count_; ++index) {
      if (is_erased[codebook.get_anchor(index)] && !codebook.is_erased(index)) is_erased.set(index);
    }
    plan_replacements(snapshot);
  }

  std::bitset<max_centroids> is_erased;
  std::vector<std::optional<ReplacementCentroid>> replacements{max_centroids};
  /// Whether the replacement centroids would exceed `max_centroids`.
  bool exceeds_capacity = false;

 private:
  void sample_live_rows(const Snapshot& snapshot) {
    std::minstd_rand random;
    const VectorIndex& index = snapshot.vector_index;
    const auto add_row = [&](RowId row_id, const std::byte* code) {
      const CodeFactors factors = index.graph->get_code_layout().read_factors(code);
      const std::uint32_t centroid = get_centroid_index(factors);
      get_checked_centroid(*snapshot.vector_index.codebook, centroid);
      member_samples_[centroid].add_row(row_id, get_row_scale(factors), random);
      dependent_samples_[snapshot.vector_index.codebook->get_anchor(centroid)].add_row(
          row_id, get_row_scale(factors), random);
    };
    for (std::size_t row = 0; row < snapshot.rows->counters.row_id_limit; ++row) {
      if (const NodeId node_id = index.find_live_node(to_row_id(row)); node_id != invalid_node_id)
        add_row(to_row_id(row), index.graph->get_code(node_id));
    }
    for (const UnlinkedRow& row : index.unlinked_rows.get_rows()) {
      if (snapshot.rows->is_live(row.location)) add_row(row.row_id, row.code);
    }
  }

  bool has_support(const Snapshot& snapshot, std::size_t centroid, const RowSample& sample) {
    return is_centroid_supported(*snapshot.vector_index.codebook, centroid,
                                 sample.read_points(snapshot, point_buffer_));
  }

  /// The mean squared distance from `points` to the nearest retained centroid or the origin.
  double compute_retained_cost(const Codebook& codebook, PointSpan points) const {
    const std::size_t padded_dim = codebook.get_padded_dim();
    double sum = 0;
    for (const float* point : points) {
      float cost = get_kernels().dot(point, point, padded_dim);
      for (std::size_t index = 0; index < centroid_count_; ++index) {
        if (is_erased[index] || codebook.is_excluded(index)) continue;
        cost = std::min(cost, get_kernels().compute_squared_distance(
                                  point, codebook.get_centroid(index), padded_dim));
      }
      sum += cost;
    }
    return sum / static_cast<double>(points.size());
  }

  void plan_replacements(const Snapshot& snapshot) {
    const Codebook& codebook = *snapshot.vector_index.codebook;
    std::size_t required_count = 0;
    bool has_retained_centroid = false;
    for (std::size_t index = 0; index < centroid_count_; ++index) {
      has_retained_centroid |= !is_erased[index] && !codebook.is_excluded(index);
      const std::size_t row_count = member_samples_[index].get_row_count();
      if (!is_erased[index] || row_count == 0) continue;
      const auto points = member_samples_[index].read_points(snapshot, point_buffer_);
      const std::span center(codebook.get_centroid(index), codebook.get_padded_dim());
      // Existing centroids are preferred, because the mean of rows that were selected by their
      // distance to a centroid is biased towards that centroid.
      if (is_unsupported_[index] &&
          compute_retained_cost(codebook, points) <=
              max_cost_growth * compute_mean_squared_distance(points, center)) {
        continue;
      }
      // A copy of a supported centroid leaves the residuals as they are, so nothing is rounded
      // again.
      auto values = is_unsupported_[index] ? compute_mean(points, center.size())
                                           : AlignedVector<float>(center.begin(), center.end());
      const double squared_radius = compute_mean_squared_distance(points, values);
      replacements[index] = {std::move(values), squared_radius};
      required_count += row_count >= min_cluster_rows ? 1 : 0;
    }
    // One more index is counted, because the origin may have to be appended too.
    const bool needs_new_centroid =
        required_count > 0 || (is_erased.any() && !has_retained_centroid);
    exceeds_capacity = needs_new_centroid && centroid_count_ + required_count + 1 > max_centroids;
  }

  std::size_t centroid_count_;
  /// Indexed by centroid: a sample of its own rows, and a sample of the rows of every centroid that
  /// has it as anchor.
  std::vector<RowSample> member_samples_{max_centroids};
  std::vector<RowSample> dependent_samples_{max_centroids};
  std::bitset<max_centroids> is_unsupported_;
  AlignedVector<float> point_buffer_;
};

/// Ensures that no later write assigns a row to a centroid of `plan.is_erased`, or uses one as an
/// anchor.
void exclude_centroids(EpochWriter& writer, Codebook& codebook, ErasurePlan& plan) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (std::size_t index = 0; index < max_centroids; ++index) {
      if (plan.is_erased[index]) codebook.exclude_centroid(index);
    }
    writer.check_usable();  // Waits for the commit in progress, which may append centroids.
    for (std::size_t index = 0; index < codebook.size(); ++index) {
      if (plan.is_erased[index] || !plan.is_erased[codebook.get_anchor(index)]) continue;
      const float* center = codebook.get_centroid(index);
      plan.replacements[index] = {{center, center + codebook.get_padded_dim()}};
      plan.is_erased.set(index);
      has_changed = true;
    }
  }
}

/// Re-encodes one batch of the rows with row ids in `[first, end)` whose centroids `plan` erases.
/// Returns the row id at which to continue.
std::size_t reencode_batch(EpochWriter& writer, ErasurePlan& plan, std::size_t first,
                           std::size_t end) {
  const auto snapshot = writer.get_snapshot();
  const RowTable& table = *snapshot->rows;
  const Codebook& codebook = *snapshot->vector_index.codebook;
  const std::size_t dim = codebook.get_dim();
  const std::size_t padded_dim = codebook.get_padded_dim();
  std::vector<Location> locations;
  std::size_t next_row_id = first;
  for (std::size_t byte_count = 0;
       next_row_id < end && locations.size() < reencoded_rows_per_write &&
       byte_count < reencoded_bytes_per_write;
       ++next_row_id) {
    const RowId row_id = to_row_id(next_row_id);
    if (!table.is_live(row_id) ||
        !plan.is_erased[get_centroid_index(read_row_factors(*snapshot, row_id))])
      continue;
    const Location location = locations.emplace_back(table.locate(row_id));
    const auto [text_start, text_end] =
        table.get_block(location).get_text_span(to_index(location), table.get_layout());
    byte_count += dim * sizeof(float) + text_end - text_start;
  }
  if (locations.empty()) return next_row_id;

  const auto vectors = table.read_vectors(locations);
  AlignedVector<float> points(locations.size() * padded_dim);
  std::vector<ReencodedRow> reencoded;
  Batch batch{.vectors = vectors};
  WriteRequest request{.batch = &batch};
  for (std::size_t i = 0; i < locations.size(); ++i) {
    const Row row = table.read_row(locations[i]);
    const RescoreVector rescore_vector = row.get_rescore_vector();
    float* const point = &points[i * padded_dim];
    if (codebook.get_encoding().originals == Originals::none) {
      decode_rescore_vector(codebook, rescore_vector, point);
    } else {
      codebook.project(std::span(vectors).subspan(i * dim, dim), point);
    }
    auto& replacement = plan.replacements[get_centroid_index(rescore_vector.factors)];
    reencoded.push_back({point, rescore_vector.norm, replacement ? &*replacement : nullptr});
    batch.ids.push_back(row.read_id(table.counters.id_kind));
    batch.documents.emplace_back(row.read_document());
    batch.metadata.emplace_back(row.read_metadata());
    request.versions.push_back(row.get_version());
  }
  request.reencoded = reencoded;
  request.is_copy_of_stored_rows = true;
  writer.write(request);
  return next_row_id;
}

}  // namespace

void erase_unsupported_centroids(EpochWriter& writer) {
  ErasurePlan plan(*writer.get_snapshot());
  if (plan.is_erased.none() || plan.exceeds_capacity) return;
  const auto codebook = writer.get_snapshot()->vector_index.codebook;
  exclude_centroids(writer, *codebook, plan);
  const std::size_t row_id_limit = writer.get_snapshot()->rows->counters.row_id_limit;
  const ProgressPhase phase("replacing centroids", row_id_limit);
  for (std::size_t row_id = 0; row_id < row_id_limit;) {
    phase.report(row_id);
    row_id = reencode_batch(writer, plan, row_id, row_id_limit);
  }
  for (std::size_t index = 0; index < max_centroids; ++index) {
    if (plan.is_erased[index]) codebook->erase_centroid(index);
  }
}

bool exceeds_codebook_capacity(const Snapshot& snapshot) {
  // Each centroid needs at most one replacement.
  return 2 * snapshot.vector_index.codebook->size() >= max_centroids &&
         ErasurePlan(snapshot).exceeds_capacity;
}

}  // namespace bitsieve
