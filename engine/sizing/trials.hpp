#pragma once

#include "bitsieve/evaluation.hpp"
#include "engine/evaluation/ground_truth.hpp"
#include "engine/maintenance/epoch_writer.hpp"

namespace bitsieve {

/// Indexes a sample of a database's rows under other settings, in a temporary directory, and
/// measures each resulting database against exact search on the sample.
class TrialRunner {
 public:
  /// If `queries` is empty, it uses the tuning queries of `source`, or else rows of the sample.
  TrialRunner(const Snapshot& source, std::size_t sample_row_count, std::span<const float> queries,
              std::size_t k, std::size_t thread_count);

  std::size_t get_row_count() const { return ids_.size(); }

  /// `projection` is required if `settings` use PCA. `ef`, if set, is the beam width of each graph
  /// search.
  Evaluation run(const Settings& settings, const Projection* projection,
                 std::optional<std::size_t> ef = {});

 private:
  /// A temporary directory with mode 0700, which the destructor removes.
  struct PrivateDirectory {
    PrivateDirectory();
    PrivateDirectory(const PrivateDirectory&) = delete;
    PrivateDirectory& operator=(const PrivateDirectory&) = delete;
    ~PrivateDirectory();

    Path path;
  };

  struct TrialDatabase {
    TrialDatabase(const TrialRunner& runner, const Settings& settings,
                  const Projection* projection);

    PrivateDirectory temporary_directory;
    std::unique_ptr<EpochWriter> writer;
    std::shared_ptr<const Snapshot> snapshot;
  };

  std::size_t k_;
  std::size_t thread_count_;
  std::shared_ptr<const TuningQueries> tuning_;
  std::vector<Id> ids_;
  std::vector<float> vectors_;
  /// The sample at full dimension with fp32 originals, on which `ground_truth_` is computed.
  std::optional<TrialDatabase> reference_;
  QuerySample query_sample_{};
  GroundTruth ground_truth_;
  std::optional<TrialDatabase> last_trial_;
};

}  // namespace bitsieve
