#include "engine/sizing/sweep.hpp"

#include <algorithm>

#include "engine/base/progress_phase.hpp"
#include "engine/schema/validation.hpp"
#include "engine/sizing/footprint.hpp"
#include "engine/sizing/sampling.hpp"
#include "engine/sizing/trials.hpp"

namespace bitsieve {
namespace {

/// The sample size is limited because the sample is held in memory.
constexpr std::size_t max_sample_rows = 1'000'000;
constexpr std::size_t min_sample_rows = 100;

struct TrialSettings {
  const char* axis;
  std::size_t index_dim;
  Rescore rescore;
  Originals originals;
  std::optional<std::size_t> ef{};
};

/// Returns up to five dimensions below `dim`, in descending order. Those of at least 256 need no
/// padding in the codes.
std::vector<std::size_t> list_reduced_dims(std::size_t dim) {
  std::vector<std::size_t> dims;
  for (const std::size_t sixths : {4, 3, 2, 1}) {
    const std::size_t target_dim = dim * sixths / 6;
    dims.push_back(target_dim >= group_dims ? target_dim / group_dims * group_dims
                                            : std::bit_floor(target_dim));
  }
  dims.push_back(dims.back() / 2);
  std::erase(dims, 0);
  dims.erase(std::unique(dims.begin(), dims.end()), dims.end());
  return dims;
}

std::vector<TrialSettings> list_trial_settings(const Settings& source_settings,
                                               std::span<const std::size_t> dims, std::size_t k) {
  std::vector<TrialSettings> planned_trials;
  for (const std::size_t factor : {1, 2, 4, 8, 16}) {
    planned_trials.push_back({"oversampling", source_settings.index_dim, source_settings.rescore,
                              source_settings.originals, factor * k});
  }
  for (const Originals originals : {Originals::fp32, Originals::fp16, Originals::none}) {
    for (const Rescore rescore : {Rescore::int8, Rescore::int4, Rescore::int2}) {
      planned_trials.push_back({"precision", source_settings.dim, rescore, originals});
    }
  }
  for (const Originals originals : {Originals::fp32, Originals::none}) {
    for (const std::size_t dim : dims)
      planned_trials.push_back({"dimension", dim, Rescore::int8, originals});
  }
  return planned_trials;
}

/// Returns the index of the trial with the smallest footprint among those that reach `sweep.target`
/// and satisfy `is_eligible`. Ties are broken by higher recall.
template <typename Predicate>
std::optional<std::size_t> find_min_size_trial(const Sweep& sweep, Predicate is_eligible) {
  const auto get_sort_key = [&](std::size_t i) {
    const Trial& trial = sweep.trials[i];
    return std::pair(trial.footprint.disk_bytes + trial.footprint.memory_bytes,
                     -trial.evaluation.overall.recall);
  };
  std::optional<std::size_t> best_index;
  for (std::size_t i = 0; i < sweep.trials.size(); ++i) {
    const Trial& trial = sweep.trials[i];
    // Trials with a fixed `ef` are skipped: an `ef` that suffices for the sample may not suffice
    // for the whole database.
    if (trial.ef || trial.evaluation.overall.recall < sweep.target || !is_eligible(trial)) continue;
    if (!best_index || get_sort_key(i) < get_sort_key(*best_index)) best_index = i;
  }
  return best_index;
}

}  // namespace

Sweep sweep_database(const Snapshot& source, const SweepOptions& options,
                     std::size_t thread_count) {
  const Settings& source_settings = source.rows->get_settings();
  check_options(SearchOptions{.k = options.k});
  check_queries(options.queries, false, source_settings);
  if (!(options.target > 0 && options.target <= 1)) {
    throw_invalid_parameter({"target"}, "target must be above 0 and at most 1, got {:g}",
                            options.target);
  }
  if (options.sample_rows < min_sample_rows || options.sample_rows > max_sample_rows) {
    throw_invalid_parameter({"sample_rows"}, "sample_rows must be from {} to {}, got {}",
                            min_sample_rows, max_sample_rows, options.sample_rows);
  }
  if (options.k > options.sample_rows) {
    throw_invalid_parameter({"k", "sample_rows"}, "k must be at most sample_rows ({}), got {}",
                            options.sample_rows, options.k);
  }
  if (options.reduce > Reduce::truncate) {
    throw_invalid_parameter({"reduce"}, "reduce must be pca or truncate, got {}",
                            static_cast<int>(options.reduce));
  }

  TrialRunner trial_runner(source, options.sample_rows, options.queries, options.k, thread_count);
  auto dims = list_reduced_dims(source_settings.dim);
  std::erase_if(dims, [&](std::size_t dim) { return dim > trial_runner.get_row_count(); });
  std::shared_ptr<const Projection> max_dim_projection;
  if (options.reduce == Reduce::pca && !dims.empty()) {
    Encoding encoding = source_settings;
    encoding.index_dim = dims[0];
    max_dim_projection = fit_projection(encoding, *source.rows, {}, {});
  }

  Sweep sweep{source.rows->size(), trial_runner.get_row_count(), source_settings.dim,
              options.target, options.reduce};
  const auto run_trial = [&](const TrialSettings& trial_settings) {
    Settings settings = source_settings;
    settings.index_dim = trial_settings.index_dim;
    settings.rescore = trial_settings.rescore;
    settings.originals = trial_settings.originals;
    auto projection = source.vector_index.codebook->get_projection();
    if (!trial_settings.ef) {
      settings.reduce = settings.is_reduced() ? options.reduce : Reduce::truncate;
      projection = settings.uses_pca()
                       ? std::make_shared<Projection>(
                             max_dim_projection->truncate_directions(settings.index_dim))
                       : nullptr;
    }
    sweep.trials.push_back({trial_settings.axis, settings.index_dim, settings.rescore,
                            settings.originals, trial_settings.ef,
                            trial_runner.run(settings, projection.get(), trial_settings.ef),
                            estimate_footprint(*source.rows, settings)});
  };
  const auto planned_trials = list_trial_settings(source_settings, dims, options.k);
  const ProgressPhase phase("trying settings", planned_trials.size());
  for (const TrialSettings& trial_settings : planned_trials) {
    phase.report(sweep.trials.size(), true);
    run_trial(trial_settings);
  }

  // Recall losses accumulate, so the combination of the best dimension and the best precision is
  // measured as a separate trial.
  const auto dimension_index =
      find_min_size_trial(sweep, [](const Trial& trial) { return trial.axis == "dimension"; });
  const auto precision_index =
      find_min_size_trial(sweep, [](const Trial& trial) { return trial.axis == "precision"; });
  if (dimension_index && precision_index) {
    const Trial dimension_trial = sweep.trials[*dimension_index];
    const Trial precision_trial = sweep.trials[*precision_index];
    const Originals originals = dimension_trial.originals == Originals::none
                                    ? Originals::none
                                    : std::min(precision_trial.originals, Originals::fp16);
    if (precision_trial.rescore != dimension_trial.rescore ||
        originals != dimension_trial.originals) {
      run_trial({"combined", dimension_trial.index_dim, precision_trial.rescore, originals});
    }
  }
  sweep.cheapest = find_min_size_trial(sweep, [](const Trial&) { return true; });
  return sweep;
}

}  // namespace bitsieve
