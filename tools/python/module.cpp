#include "engine_calls.hpp"

namespace bitsieve::python {
namespace {

void translate_exception(const std::exception_ptr& exception_pointer, void* /*payload*/) {
  try {
    std::rethrow_exception(exception_pointer);
  } catch (const Error& error) {
    const nb::object module = run_python([] { return nb::module_::import_("bitsieve._errors"); });
    const nb::object type = module.attr("BY_CODE")[static_cast<int>(error.code())];
    const nb::object reason = nb::steal(PyUnicode_DecodeFSDefault(error.get_reason()));
    const nb::object row = nb::cast(error.row());
    nb::list parameter_names;
    for (const std::string& name : error.get_parameter_names()) parameter_names.append(name);
    const nb::object exception = run_python([&] { return type(reason, row, parameter_names); });
    PyErr_SetObject(type.ptr(), exception.ptr());
  }
}

std::size_t to_rescore_memory(nb::handle source, const char* name) {
  if (!nb::isinstance<nb::str>(source)) return to_size(source, name);
  const std::string tier_location = to_text(source, name);
  if (tier_location == "disk") return 0;
  if (tier_location == "ram") return whole_tier;
  throw Error(
      ErrorCode::invalid_argument,
      std::string(name) + " must be disk, ram or a number of bytes, got \"" + tier_location + '"');
}

Database open(nb::handle path, const nb::dict& arguments) {
  OpenOptions options;
  read_option(options.dim, to_count, arguments, "dim");
  read_option(options.metric, to_enum<parse_metric>, arguments, "metric");
  read_option(options.readonly, to_bool, arguments, "readonly");
  read_option(options.durability, to_enum<parse_durability>, arguments, "durability");
  read_layout_options(options, arguments);
  read_option(options.model, to_text, arguments, "model");
  read_option(options.threads, to_count, arguments, "threads");
  read_option(options.write_buffer_bytes, to_count, arguments, "write_buffer_bytes");
  read_option(options.rescore_memory_bytes, to_rescore_memory, arguments, "rescore_memory");
  read_option(options.result_cache_bytes, to_size, arguments, "result_cache_bytes");
  read_option(options.remove_if_unused, to_bool, arguments, "remove_if_unused");
  return run_without_gil(
      [&, directory = to_path(path)] { return Database::open(directory, options); });
}

std::string read_settings(nb::handle path) {
  return run_without_gil(
      [directory = to_path(path)] { return to_json(Database::read_settings(directory)); });
}

std::string repair(nb::handle source, nb::handle destination, nb::handle progress_callback) {
  return run_with_progress(
      progress_callback, [source_path = to_path(source), destination_path = to_path(destination)] {
        return to_json(Database::repair(source_path, destination_path));
      });
}

void compact(Database& db, nb::handle progress_callback) {
  run_with_progress(progress_callback, [&] { db.compact(); });
}

std::string verify(const Database& db, nb::handle progress_callback) {
  return run_with_progress(progress_callback, [&] { return to_json(db.verify()); });
}

void backup(const Database& db, nb::handle path, nb::handle progress_callback) {
  run_with_progress(progress_callback, [&, directory = to_path(path)] { db.backup(directory); });
}

std::string get_stats(const Database& db) {
  return run_without_gil([&] { return to_json(db.stats()); });
}

std::string get_settings(const Database& db) {
  return run_without_gil([&] { return to_json(db.get_settings()); });
}

void close(Database& db) {
  // During finalization, a daemon thread may be blocked permanently inside a call, which `close`
  // would wait for. No write is lost: the next open replays the log.
  if (Py_IsInitialized() == 0 && ReleasedGil::is_any_active()) return;
  run_without_gil([&] { db.close(); });
}

void bind_module(nb::module_& module) {
  nb::class_<Database> database(module, "Database");
  nb::class_<Migration> migration(module, "Migration");
  module.def("open", &open).def("read_settings", &read_settings).def("repair", &repair);
  database.def("dim", bind_without_gil<Database>(&Database::dim))
      .def("stats", &get_stats)
      .def("get_settings", &get_settings)
      .def("checkpoint", bind_without_gil<Database>(&Database::checkpoint))
      .def("compact", &compact)
      .def("verify", &verify)
      .def("backup", &backup)
      .def("close", &close);
  bind_rows(module, database);
  bind_search(module, database, migration);
  bind_maintenance(module, database, migration);
}

}  // namespace
}  // namespace bitsieve::python

NB_MODULE(_core, module) {
  // A daemon thread or a forked child may hold objects at exit, which is not a leak to report.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(bitsieve::python::translate_exception);
  module.attr("__version__") = BITSIEVE_VERSION;
  bitsieve::python::bind_module(module);
}
