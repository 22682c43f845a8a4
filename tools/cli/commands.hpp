#pragma once

#include <string>
#include <vector>

#include "bitsieve/database.hpp"
#include "input/input.hpp"

namespace bitsieve::cli {

/// The parsed command line. Each subcommand reads only the fields that its flags set.
struct Arguments {
  std::string database;
  bool json = false;
  OpenOptions open;
  InputOptions input;
  SearchOptions search;
  RebuildOptions rebuild;
  SweepOptions sweep;
  PlanOptions plan;

  std::vector<std::string> files;
  std::vector<std::string> ids;
  /// The path of the file of query vectors.
  std::string queries;
  std::string destination;
  std::optional<double> threshold;
  /// Whether -k was passed. Without it, a range search has no limit.
  bool has_k = false;
  bool no_resume = false;
  /// Whether a CSV export omits the apostrophe before text that looks like a spreadsheet formula.
  bool verbatim = false;
  bool abandon = false;
  /// The paths of the vectors to fit a PCA on, and of their weights.
  std::string sample;
  std::string weights;
  bool is_sweep = false;
  /// The paths of the queries' relevance judgements, and of their group labels.
  std::string relevance;
  std::string labels;
  /// The directory that caches the results of exact search.
  std::string truth_cache;
  bool no_truth_cache = false;
};

// A subcommand prints its result to standard output, and throws on failure.
using Command = void(const Arguments& arguments);
Command run_import, run_export, run_search, run_get, run_delete, run_dedup, run_stats, run_eval,
    run_tune, run_rebuild, run_compact, run_verify, run_repair, run_backup, run_plan;

Database open_readonly(const Arguments& arguments);

/// All rows of a file of query vectors. If `file` is "", there are no rows. The constructor throws
/// if the file has no vectors.
class Queries {
 public:
  Queries(const std::string& file, const InputOptions& options, std::size_t dim);

  const Rows& get_rows() const { return rows_; }

  /// See `Input::call_with_row_locations`.
  template <typename Call>
  auto call_with_row_locations(Call call) const {
    return input_ ? input_->call_with_row_locations(rows_.row_numbers, call) : call();
  }

 private:
  std::optional<Input> input_;
  Rows rows_;
};

}  // namespace bitsieve::cli
