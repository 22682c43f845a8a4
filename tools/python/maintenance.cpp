#include "engine_calls.hpp"

namespace bitsieve::python {
namespace {

std::string plan_footprint(const nb::dict& arguments) {
  PlanOptions options{.rows = to_size(arguments["rows"], "rows"),
                      .dim = to_count(arguments["dim"], "dim")};
  read_layout_options(options, arguments);
  read_option(options.text_bytes, to_size, arguments, "text_bytes");
  read_option(options.ram_bytes, to_size, arguments, "ram_bytes");
  return to_json(plan(options));
}

/// Returns the report as JSON and as HTML.
std::pair<std::string, std::string> sweep(const Database& db, const nb::dict& arguments,
                                          nb::handle progress_callback) {
  const OptionalFloatArray queries(arguments["queries"], 2, get_dimension(db), "query");
  SweepOptions options{.queries = queries.get_values()};
  read_option(options.k, to_count, arguments, "k");
  read_option(options.target, to_number, arguments, "target");
  read_option(options.reduce, to_enum<parse_reduce>, arguments, "reduce");
  read_option(options.sample_rows, to_count, arguments, "sample_rows");
  return run_with_progress(progress_callback, [&] {
    const Sweep result = db.sweep(options);
    return std::pair(to_json(result), to_html(result));
  });
}

std::string rebuild(Database& db, const nb::dict& arguments, nb::handle progress_callback) {
  const std::size_t dim = get_dimension(db);
  const OptionalFloatArray sample(arguments["sample"], 2, dim, "sample");
  const OptionalFloatArray weights(arguments["weights"], 1, std::nullopt, "weight");
  const OptionalFloatArray queries(arguments["queries"], 2, dim, "query");
  RebuildOptions options{.sample = sample.get_values(),
                         .weights = weights.get_values(),
                         .queries = queries.get_values()};
  read_layout_options(options, arguments);
  read_option(options.reduce, to_enum<parse_reduce>, arguments, "reduce");
  read_option(options.allow_loss, to_bool, arguments, "allow_loss");
  read_option(options.min_recall, to_number, arguments, "min_recall");
  read_option(options.dry_run, to_bool, arguments, "dry_run");
  return run_with_progress(progress_callback, [&] { return to_json(db.rebuild(options)); });
}

Migration migrate(Database& db, nb::handle dim, nb::handle model, nb::handle metric) {
  const MigrateOptions options{to_count(dim, "dim"), convert_optional(to_text, model, "model"),
                               convert_optional(to_enum<parse_metric>, metric, "metric")};
  return run_without_gil([&] { return db.migrate(options); });
}

nb::tuple get_pending_rows(Migration& migration, nb::handle n) {
  const Pending rows =
      run_without_gil([&, count = to_count(n, "n")] { return migration.pending(count); });
  return nb::make_tuple(rows.ids, rows.documents, rows.metadata, rows.versions);
}

std::size_t put(Migration& migration, const nb::list& ids, std::vector<std::uint64_t> versions,
                nb::handle vectors) {
  const FloatArray floats(vectors, 2, migration.dim(), "vector");
  const Pending rows{.ids = to_ids(ids), .versions = std::move(versions)};
  floats.check_row_count(rows.ids.size(), "vectors");
  return run_without_gil([&] { return migration.put(rows, floats.get_values()); });
}

double overlap(const Migration& migration, nb::handle k, nb::handle progress_callback) {
  return run_with_progress(progress_callback, [&, neighbor_count = to_count(k, "k")] {
    return migration.overlap(neighbor_count);
  });
}

}  // namespace

void bind_maintenance(nb::module_& module, nb::class_<Database>& database,
                      nb::class_<Migration>& migration) {
  module.def("plan", &plan_footprint);
  database.def("sweep", &sweep)
      .def("rebuild", &rebuild)
      .def("migrate", &migrate, any_argument, any_argument, any_argument)
      .def("abandon", bind_without_gil<Database>(&Database::abandon));
  migration.def("dim", &Migration::dim)
      .def("remaining", bind_without_gil<Migration>(&Migration::remaining))
      .def("pending", &get_pending_rows, any_argument)
      .def("put", &put, any_argument, any_argument, any_argument)
      .def("overlap", &overlap, any_argument, any_argument)
      .def("commit", bind_without_gil<Migration>(&Migration::commit))
      .def("abort", bind_without_gil<Migration>(&Migration::abort));
}

}  // namespace bitsieve::python
