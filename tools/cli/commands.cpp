#include "commands.hpp"

#include <algorithm>
#include <format>
#include <iostream>

#include "output.hpp"
#include "progress_line.hpp"
#include "summaries.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t queries_per_batch = 256;
constexpr std::size_t ids_per_batch = 256;

/// Returns the ids on the command line and in the --ids file. The database's id kind determines
/// whether "42" is an integer or a string.
std::vector<Id> read_ids(const Database& database, const Arguments& arguments) {
  const IdKind kind = database.get_settings().id_kind;
  std::vector<Id> ids;
  for (const std::string& text : arguments.ids) {
    const auto number = parse_integer(text);
    if (kind == IdKind::integer && !number) {
      throw Error(ErrorCode::invalid_argument,
                  "the database has integer ids, got " + quote_excerpt(text));
    }
    ids.push_back(kind == IdKind::integer ? Id(*number) : Id(text));
  }
  if (const std::string& file = arguments.input.ids_file; !file.empty()) {
    const auto format = file == "-" ? std::optional(Format::lines) : std::nullopt;
    const auto reader =
        RowReader::open(file, {.format = format, .id_kind = kind, .required_role = id_role});
    for (InputRow row; reader->read_row(row);) ids.push_back(row.id.value_or(Id()));
  }
  return ids;
}

/// If `arguments.threshold` is set, `queries` must hold one query.
std::vector<Hits> search_queries(const Database& database, const Arguments& arguments,
                                 std::span<const float> queries) {
  const SearchOptions& search = arguments.search;
  if (!arguments.threshold) return database.search_batch(queries, search);
  const auto limit = arguments.has_k ? std::optional(search.k) : std::nullopt;
  return {database.search_range(queries, *arguments.threshold,
                                {search.where, limit, search.recall, search.exact})};
}

}  // namespace

Database open_readonly(const Arguments& arguments) {
  OpenOptions options = arguments.open;
  options.readonly = true;
  return Database::open(arguments.database, options);
}

Queries::Queries(const std::string& file, const InputOptions& options, std::size_t dim) {
  if (file.empty()) return;
  rows_ = input_.emplace(file, options, dim).read();
  if (rows_.size() == 0) input_->get_reader().get_source().throw_file_error("has no vectors");
}

void run_search(const Arguments& arguments) {
  const Database database = open_readonly(arguments);
  std::size_t query_index = 0;
  const auto print_hits = [&](const Hits& hits) {
    if (!arguments.json) std::cout << "query " << query_index << '\n';
    std::cout << (arguments.json ? format_hits_line(hits) : format_hits_table(hits));
    ++query_index;
  };
  if (arguments.queries.empty()) {
    for (const Id& id : read_ids(database, arguments))
      print_hits(database.similar(id, arguments.search));
    return;
  }
  Input input(arguments.queries, arguments.input, database.dim());
  const auto file_size = input.get_reader().get_source().size();
  // A process that writes queries to a pipe may wait for each result before it sends the next.
  const std::size_t batch_size = file_size && !arguments.threshold ? queries_per_batch : 1;
  ProgressLine progress_line(true);
  for (Rows rows; (rows = input.read(batch_size)).size() > 0;) {
    const auto results = input.call_with_row_locations(
        rows.row_numbers, [&] { return search_queries(database, arguments, rows.vectors); });
    std::for_each(results.begin(), results.end(), print_hits);
    flush_results();
    const double completed_fraction =
        static_cast<double>(input.get_reader().get_consumed_bytes()) / file_size.value_or(1);
    progress_line.show("searching", query_index,
                       file_size ? std::optional(completed_fraction) : std::nullopt);
  }
}

void run_get(const Arguments& arguments) {
  const Database database = open_readonly(arguments);
  const std::vector<Id> ids = read_ids(database, arguments);
  std::vector<Id> missing_ids;
  for (std::span remaining_ids(ids); !remaining_ids.empty();) {
    const auto records =
        database.get(remaining_ids.first(std::min(remaining_ids.size(), ids_per_batch)));
    for (std::size_t i = 0; i < records.size(); ++i) {
      const auto& record = records[i];
      std::cout << (record ? format_record_line(*record) : "null\n");
      if (!record) missing_ids.push_back(remaining_ids[i]);
    }
    remaining_ids = remaining_ids.subspan(records.size());
  }
  if (missing_ids.empty()) return;
  throw Error(ErrorCode::not_found,
              std::format("no row has the id {}{}", format_id(missing_ids[0]),
                          missing_ids.size() > 1 ? std::format(", and {} more ids were not found",
                                                               missing_ids.size() - 1)
                                                 : ""));
}

void run_delete(const Arguments& arguments) {
  Database database = Database::open(arguments.database);
  const std::size_t deleted_count = arguments.search.where.empty()
                                        ? database.remove(read_ids(database, arguments))
                                        : database.remove_where(arguments.search.where);
  database.close();
  print_report(std::format(R"({{"deleted":{}}})", deleted_count), arguments.json);
}

void run_dedup(const Arguments& arguments) {
  const Database database = open_readonly(arguments);
  const auto groups = run_with_progress(
      [&] { return database.duplicates(arguments.threshold.value_or(0), arguments.search.where); });
  for (const auto& group : groups) std::cout << format_ids_line(group);
}

void run_tune(const Arguments& arguments) {
  Database database = Database::open(arguments.database);
  const Queries queries(arguments.queries, arguments.input, database.dim());
  const auto calibration = queries.call_with_row_locations([&] {
    return run_with_progress(
        [&] { return database.tune(queries.get_rows().vectors, arguments.search.k); });
  });
  database.close();
  print_report(to_json(calibration), arguments.json);
}

void run_stats(const Arguments& arguments) {
  print_report(to_json(open_readonly(arguments).stats()), arguments.json);
}

void run_compact(const Arguments& arguments) {
  Database database = Database::open(arguments.database);
  run_with_progress([&] { database.compact(); });
  print_report(to_json(database.stats()), arguments.json);
  database.close();
}

void run_verify(const Arguments& arguments) {
  const Database database = open_readonly(arguments);
  print_report(to_json(run_with_progress([&] { return database.verify(); })), arguments.json);
}

void run_repair(const Arguments& arguments) {
  defer_interrupts();
  const auto report = run_with_progress(
      [&] { return Database::repair(arguments.database, arguments.destination); });
  print_report(to_json(report), arguments.json);
}

void run_backup(const Arguments& arguments) {
  const Database database = open_readonly(arguments);
  defer_interrupts();
  run_with_progress([&] { database.backup(arguments.destination); });
  print_report(to_json(Database::open(arguments.destination, {.readonly = true}).stats()),
               arguments.json);
}

void run_plan(const Arguments& arguments) { print_result(plan(arguments.plan), arguments.json); }

}  // namespace bitsieve::cli
