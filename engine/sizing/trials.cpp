#include "engine/sizing/trials.hpp"

#include <cerrno>
#include <cstdlib>

#include "engine/evaluation/measure.hpp"
#include "engine/io/descriptor.hpp"
#include "engine/sizing/sampling.hpp"
#include "engine/write/create.hpp"

namespace bitsieve {

TrialRunner::PrivateDirectory::PrivateDirectory() {
  std::error_code error;
  std::string path_template = std::filesystem::temp_directory_path(error) / "bitsieve-XXXXXX";
  if (!error && ::mkdtemp(path_template.data()) == nullptr)
    error = {errno, std::generic_category()};
  if (error)
    throw_error(ErrorCode::io_error, "cannot create a temporary directory: {}", error.message());
  path = path_template;
}

TrialRunner::PrivateDirectory::~PrivateDirectory() {
  std::error_code ignored_error;
  const StandardDescriptorGuard guard;
  std::filesystem::remove_all(path, ignored_error);
}

TrialRunner::TrialDatabase::TrialDatabase(const TrialRunner& runner, const Settings& settings,
                                          const Projection* projection) {
  const DatabaseDirectory directory(get_system_file_system(), temporary_directory.path);
  create_database(directory, settings, projection);
  writer = std::make_unique<EpochWriter>(
      Recovery(directory, GraphMemory::copied),
      OpenOptions{.durability = Durability::process, .threads = runner.thread_count_},
      WriterMode{});
  const Batch batch{runner.ids_, runner.vectors_};
  WriteRequest request{.batch = &batch, .is_copy_of_stored_rows = true};
  writer->write(request);
  writer->tune(runner.tuning_);
  snapshot = writer->get_snapshot();
}

TrialRunner::TrialRunner(const Snapshot& source, std::size_t sample_row_count,
                         std::span<const float> queries, std::size_t k, std::size_t thread_count)
    : k_(k), thread_count_(thread_count), tuning_(source.vector_index.calibration->tuning) {
  const auto sample = source.rows->sample_rows(sample_row_count, 1);
  if (sample.empty()) throw_invalid_argument("cannot evaluate settings: the database has no rows");
  vectors_ = source.rows->read_vectors(sample);
  while (ids_.size() < sample.size()) ids_.emplace_back(std::ssize(ids_));

  Settings reference_settings = source.rows->get_settings();
  reference_settings.index_dim = reference_settings.dim;
  reference_settings.rescore = Rescore::int8;
  reference_settings.originals = Originals::fp32;
  const Snapshot& reference = *reference_.emplace(*this, reference_settings, nullptr).snapshot;
  query_sample_ = QuerySample::from_queries_or_rows(*reference.rows,
                                                    select_evaluation_queries(queries, source));
  ground_truth_ = compute_ground_truth(reference, query_sample_, {.k = k}, thread_count);
}

Evaluation TrialRunner::run(const Settings& settings, const Projection* projection,
                            std::optional<std::size_t> ef) {
  const auto has_same_settings = [&](const std::optional<TrialDatabase>& database) {
    if (!database) return false;
    const Settings& database_settings = database->snapshot->rows->get_settings();
    return Encoding(database_settings) == settings && database_settings.degree == settings.degree;
  };
  // Two PCA projections of equal dimension may differ, but consecutive oversampling trials use the
  // same one.
  const bool is_reusable = projection == nullptr || ef;
  const TrialDatabase* database = is_reusable && has_same_settings(reference_) ? &reference_.value()
                                  : is_reusable && has_same_settings(last_trial_)
                                      ? &last_trial_.value()
                                      : &last_trial_.emplace(*this, settings, projection);
  return measure_search(*database->snapshot, *reference_->snapshot, query_sample_, ground_truth_,
                        {.search = {.k = k_, .ef = ef}});
}

}  // namespace bitsieve
