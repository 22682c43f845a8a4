#include "tools/c/arguments.hpp"

using namespace bitsieve;
using namespace bitsieve::c;

bitsieve_status bitsieve_tune(bitsieve_database* db, bitsieve_vectors queries, size_t k,
                              char** report) {
  return store_report(report, [&] {
    Database& database = get_database(db);
    return database.tune(read_vectors(queries, database.dim(), "queries"), k);
  });
}

bitsieve_status bitsieve_evaluate(const bitsieve_database* db,
                                  const bitsieve_evaluate_options* options, char** report) {
  return store_report(report, [&] {
    const Database& database = get_database(db);
    return database.evaluate(read_options(options, database.dim()));
  });
}

bitsieve_status bitsieve_sweep(const bitsieve_database* db, const bitsieve_sweep_options* options,
                               char** report, char** page) {
  if (page != nullptr) *page = nullptr;
  std::unique_ptr<char[]> html;
  const bitsieve_status status = store_report(report, [&] {
    const Database& database = get_database(db);
    Sweep sweep = database.sweep(read_options(options, database.dim()));
    if (page != nullptr) html.reset(allocate_c_string(to_html(sweep)));
    return sweep;
  });
  if (page != nullptr && status == BITSIEVE_OK) *page = html.release();
  return status;
}

bitsieve_status bitsieve_plan(const bitsieve_plan_options* options, char** report) {
  return store_report(report, [&] { return plan(read_options(options)); });
}

bitsieve_status bitsieve_rebuild(bitsieve_database* db, const bitsieve_rebuild_options* options,
                                 char** report) {
  return store_report(report, [&] {
    Database& database = get_database(db);
    return database.rebuild(read_options(options, database.dim()));
  });
}

bitsieve_status bitsieve_abandon(bitsieve_database* db) {
  return translate_exceptions([&] { get_database(db).abandon(); });
}

bitsieve_status bitsieve_get_settings(const bitsieve_database* db, char** report) {
  return store_report(report, [&] { return get_database(db).get_settings(); });
}

bitsieve_status bitsieve_stats(const bitsieve_database* db, char** report) {
  return store_report(report, [&] { return get_database(db).stats(); });
}

bitsieve_status bitsieve_checkpoint(bitsieve_database* db) {
  return translate_exceptions([&] { get_database(db).checkpoint(); });
}

bitsieve_status bitsieve_compact(bitsieve_database* db) {
  return translate_exceptions([&] { get_database(db).compact(); });
}

bitsieve_status bitsieve_verify(const bitsieve_database* db, char** report) {
  return store_report(report, [&] { return get_database(db).verify(); });
}

bitsieve_status bitsieve_backup(const bitsieve_database* db, const char* destination) {
  return translate_exceptions(
      [&] { get_database(db).backup(require_non_null(destination, "destination")); });
}

bitsieve_status bitsieve_repair(const char* source, const char* destination, char** report) {
  return store_report(report, [&] {
    return Database::repair(require_non_null(source, "source"),
                            require_non_null(destination, "destination"));
  });
}
