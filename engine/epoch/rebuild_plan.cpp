#include "engine/epoch/rebuild_plan.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/checksum.hpp"
#include "engine/base/pages.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/quantize/scale.hpp"
#include "engine/schema/validation.hpp"
#include "engine/sizing/sampling.hpp"

namespace bitsieve {
namespace {

void check_pca_sample(const RebuildOptions& options, const Settings& source,
                      bool should_fit_projection) {
  if (!options.sample.empty() && !should_fit_projection) {
    throw_invalid_parameter({"sample", "reduce", "index_dim"},
                            "sample is used only with reduce \"pca\" and index_dim below {}",
                            source.dim);
  }
  const std::size_t vector_count = options.sample.size() / source.dim;
  check_vectors(options.sample, vector_count, "sample vector", source);
  if (options.weights.empty()) return;
  if (options.weights.size() != vector_count) {
    throw_invalid_parameter({"sample", "weights"},
                            "sample has {} vectors, but weights has {} values", vector_count,
                            options.weights.size());
  }
  for (std::size_t row = 0; row < vector_count; ++row) {
    if (!(options.weights[row] >= 0 && std::isfinite(options.weights[row]))) {
      throw Error(row, format_text("the weight must be finite and at least 0, got {:g}",
                                   options.weights[row]));
    }
  }
}

/// Describes the information that a rebuild from `source` to `target` loses permanently. Returns an
/// empty string if it loses none.
std::string describe_information_loss(const Settings& source, const Settings& target) {
  if (target.originals == Originals::fp16 && source.originals == Originals::fp32) {
    return "with originals fp16, the fp32 vectors would be rounded to fp16";
  }
  if (target.originals != Originals::none) return "";
  const std::string remaining_data =
      format_text("{} estimates of {} of the {} dimensions", to_string(target.rescore),
                  target.index_dim, target.dim);
  return source.originals == Originals::none
             ? "with originals none, the stored estimates would be rounded again, to " +
                   remaining_data
             : format_text("with originals none, the {} vectors would be deleted, leaving {}",
                           to_string(source.originals), remaining_data);
}

/// Returns a hash of the inputs that determine the new index, so that only an equal request resumes
/// an interrupted rebuild. It is never zero, which denotes a migration.
std::uint64_t compute_rebuild_fingerprint(const Settings& target, const RebuildOptions& options,
                                          bool should_fit_projection) {
  Settings hashed_settings = target;
  hashed_settings.database_id = 0;
  ByteWriter bytes;
  hashed_settings.save(bytes);
  bytes.write_value(should_fit_projection);
  return compute_checksum(
             to_bytes(options.sample),
             compute_checksum(to_bytes(options.weights), compute_checksum(bytes.get_bytes()))) |
         1;
}

}  // namespace

RebuildPlan::RebuildPlan(const Settings& source, const RebuildOptions& options)
    : target(make_next_epoch_settings(source)) {
  check_options(OpenOptions{.dim = source.dim,
                            .rescore = options.rescore,
                            .originals = options.originals,
                            .index_dim = options.index_dim,
                            .degree = options.degree});
  if (options.reduce > Reduce::truncate) {
    throw_invalid_parameter({"reduce"}, "reduce must be pca or truncate, got {}",
                            static_cast<int>(options.reduce));
  }
  if (options.min_recall && !(*options.min_recall >= 0 && *options.min_recall <= 1)) {
    throw_invalid_parameter({"min_recall"}, "min_recall must be from 0 to 1, got {:g}",
                            *options.min_recall);
  }
  check_queries(options.queries, false, source);

  target.index_dim = options.index_dim.value_or(source.index_dim);
  if (options.index_dim) target.reduce = target.is_reduced() ? options.reduce : Reduce::truncate;
  target.rescore = options.rescore.value_or(source.rescore);
  target.originals = options.originals.value_or(source.originals);
  target.degree = options.degree.value_or(source.degree);
  const bool has_same_index_space = target.index_dim == source.index_dim &&
                                    target.uses_pca() == source.uses_pca() &&
                                    options.sample.empty();
  should_keep_graph = has_same_index_space && target.degree == source.degree &&
                      (target.rescore != source.rescore || target.originals != source.originals);
  should_fit_projection = options.index_dim && target.uses_pca() && !should_keep_graph;
  check_pca_sample(options, source, should_fit_projection);
  target.rebuild_fingerprint = compute_rebuild_fingerprint(target, options, should_fit_projection);

  if (const std::string loss = describe_information_loss(source, target);
      !loss.empty() && !options.allow_loss && !options.dry_run) {
    throw_invalid_parameter({"originals", "allow_loss", "dry_run"},
                            "this rebuild discards information permanently: {}. Pass allow_loss to "
                            "proceed, or dry_run to measure the loss first",
                            loss);
  }
}

void RebuildPlan::fit_scale(const RowTable& source) {
  if (target.metric == Metric::cosine || source.size() == 0) return;
  const double source_scale = source.get_context().codebook->get_scale();
  const ProgressPhase phase("measuring lengths", source.size());
  LengthHistogram histogram;
  std::vector<float> vector_buffer;
  std::size_t row_count = 0;
  std::size_t current_block = 0;
  bool has_unrepresentable_row = false;
  source.for_each_row([&](Location location) {
    if (std::exchange(current_block, get_block_number(location)) != get_block_number(location)) {
      phase.report(row_count);
      const Block& block = source.get_block(location);
      advise_memory({block.rescore, block.row_count * source.get_layout().rescore_bytes},
                    Advice::will_need);
    }
    ++row_count;
    double length = source.read_row(location).get_rescore_vector().norm / source_scale;
    // The stored norm may have underflowed or been clamped.
    if (length == 0 || !is_representable(target.metric, source_scale, length)) {
      length = compute_length(source.read_vector(location, vector_buffer));
      has_unrepresentable_row |= !is_representable(target.metric, source_scale, length);
    }
    histogram.add_length(length);
  });
  scale = histogram.choose_scale();
  if (has_unrepresentable_row && scale != source_scale) should_keep_graph = false;
}

std::shared_ptr<const Projection> RebuildPlan::select_projection(
    const RowTable& source, const RebuildOptions& options) const {
  if (should_fit_projection) return fit_projection(target, source, options.sample, options.weights);
  return target.uses_pca() ? source.get_context().codebook->get_projection() : nullptr;
}

}  // namespace bitsieve
