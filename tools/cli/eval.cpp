#include <cstdlib>

#include "commands.hpp"
#include "input/annotations.hpp"
#include "output_file.hpp"
#include "progress_line.hpp"
#include "summaries.hpp"

namespace bitsieve::cli {
namespace {

namespace fs = std::filesystem;

/// Whether `name` is "truth-" and a 64-bit key in hexadecimal.
bool is_legacy_truth_cache_name(std::string_view name) {
  constexpr std::string_view prefix = "truth-";
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return !name.empty() && name.size() <= 16 &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Earlier releases cached exact results, with their ids, in these directories by default. This
/// removes those files, which would retain the ids of deleted rows. A file that cannot be removed
/// does not fail the command.
void remove_legacy_truth_caches() {
  for (const auto& [variable, subdirectory] : {std::pair{"BITSIEVE_CACHE", "truth"},
                                               {"XDG_CACHE_HOME", "bitsieve/truth"},
                                               {"HOME", ".cache/bitsieve/truth"}}) {
    const char* root = std::getenv(variable);
    if (root == nullptr || *root == '\0') continue;
    std::error_code error;
    for (fs::directory_iterator entry(fs::path(root) / subdirectory, error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      std::error_code ignored_error;
      if (entry->is_regular_file(ignored_error) &&
          is_legacy_truth_cache_name(entry->path().filename().native())) {
        fs::remove(entry->path(), ignored_error);
      }
    }
  }
}

std::optional<fs::path> get_truth_cache(const Arguments& arguments) {
  if (arguments.no_truth_cache || arguments.truth_cache.empty()) return std::nullopt;
  return arguments.truth_cache;
}

void run_sweep(const Database& database, const Queries& queries, const Arguments& arguments) {
  SweepOptions options = arguments.sweep;
  options.queries = queries.get_rows().vectors;
  options.k = arguments.search.k;
  defer_interrupts();
  // The file is opened first, so that an invalid path fails before the sweep.
  std::optional<OutputFile> report_file;
  if (!arguments.destination.empty())
    report_file.emplace(arguments.destination, arguments.database);
  const Sweep sweep = queries.call_with_row_locations(
      [&] { return run_with_progress([&] { return database.sweep(options); }); });
  if (report_file) {
    report_file->write(to_html(sweep));
    report_file->commit();
  }
  if (arguments.destination != "-") print_result(sweep, arguments.json);
}

}  // namespace

void run_eval(const Arguments& arguments) {
  remove_legacy_truth_caches();
  const Database database = open_readonly(arguments);
  const Queries queries(arguments.queries, arguments.input, database.dim());
  if (arguments.is_sweep) return run_sweep(database, queries, arguments);
  EvaluateOptions options{.queries = queries.get_rows().vectors,
                          .search = arguments.search,
                          .truth_cache = get_truth_cache(arguments)};
  if (!arguments.relevance.empty()) {
    options.relevance =
        read_judgements(arguments.relevance, queries.get_rows(), database.get_settings().id_kind);
  }
  if (!arguments.labels.empty())
    options.labels = read_labels(arguments.labels, queries.get_rows().size());
  print_result(queries.call_with_row_locations(
                   [&] { return run_with_progress([&] { return database.evaluate(options); }); }),
               arguments.json);
}

}  // namespace bitsieve::cli
