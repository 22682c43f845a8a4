#include <algorithm>
#include <format>

#include "commands.hpp"
#include "input/annotations.hpp"
#include "output.hpp"
#include "progress_line.hpp"
#include "summaries.hpp"

namespace bitsieve::cli {
namespace {

/// Returns the length of the first token of `text`, which is not empty. A token is a quoted value,
/// a word or path without its trailing periods, or else one delimiter.
std::size_t get_token_length(std::string_view text) {
  if (text.starts_with('"')) return std::min(text.find('"', 1), text.size() - 1) + 1;
  const std::string_view word = text.substr(0, text.find_first_of(" \n\",:;()"));
  return std::max<std::size_t>(word.find_last_not_of('.') + 1, 1);
}

/// Returns the message of `error`, with each token that is one of its parameter names spelled as a
/// flag.
std::string replace_parameters_with_flags(const Error& error) {
  std::string message;
  for (std::string_view remainder = error.what(); !remainder.empty();) {
    std::string token(remainder.substr(0, get_token_length(remainder)));
    remainder.remove_prefix(token.size());
    // A rebuild takes `dim` from the database, so it has no such flag.
    if (token != "dim" && std::ranges::contains(error.get_parameter_names(), token)) {
      std::ranges::replace(token, '_', '-');
      message += "--";
    }
    message += token;
  }
  return message;
}

RebuildReport rebuild_database(Database& database, const RebuildOptions& options) {
  try {
    return run_with_progress([&] { return database.rebuild(options); });
  } catch (const Error& error) {
    throw Error(error.code(), replace_parameters_with_flags(error));
  }
}

void run_abandon(const Arguments& arguments) {
  Database database = Database::open(arguments.database);
  const auto unfinished = database.stats().unfinished;
  database.abandon();
  database.close();
  const char* kind_json = !unfinished                ? "null"
                          : unfinished->is_migration ? R"("migration")"
                                                     : R"("rebuild")";
  print_report(std::format(R"({{"abandoned":{},"freed_bytes":{}}})", kind_json,
                           unfinished ? unfinished->disk_bytes : 0),
               arguments.json);
}

}  // namespace

void run_rebuild(const Arguments& arguments) {
  if (arguments.abandon) return run_abandon(arguments);
  RebuildOptions options = arguments.rebuild;
  Database database = options.dry_run ? open_readonly(arguments)
                                      : Database::open(arguments.database, arguments.open);
  const Queries queries(arguments.queries, arguments.input, database.dim());
  const Queries sample(arguments.sample, arguments.input, database.dim());
  std::vector<float> weights;
  if (!arguments.weights.empty()) weights = read_weights(arguments.weights);
  options.queries = queries.get_rows().vectors;
  options.sample = sample.get_rows().vectors;
  options.weights = weights;
  if (options.dry_run) {
    defer_interrupts();
  } else {
    // Cancelling the call would remove the files that a later run resumes from.
    terminate_on_interrupt(
        "\nbitsieve: interrupted; the same command resumes the rebuild, and --abandon removes its "
        "files\n");
  }
  const RebuildReport report = rebuild_database(database, options);
  terminate_on_interrupt("");
  print_result(report, arguments.json);
  database.close();
}

}  // namespace bitsieve::cli
