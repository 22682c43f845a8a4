#include "tools/c/arguments.hpp"
#include "tools/c/results.hpp"

using namespace bitsieve;
using namespace bitsieve::c;

struct bitsieve_migration {
  Migration migration;
};

namespace {

auto& get_migration(auto* handle) { return require_non_null(handle, "migration")->migration; }

}  // namespace

bitsieve_status bitsieve_migrate(bitsieve_database* db, const bitsieve_migrate_options* options,
                                 bitsieve_migration** migration) {
  return store_result(migration, [&] {
    return new bitsieve_migration{get_database(db).migrate(read_options(options))};
  });
}

bitsieve_status bitsieve_migration_remaining(const bitsieve_migration* migration, size_t* count) {
  return store_result(count, [&] { return get_migration(migration).remaining(); });
}

bitsieve_status bitsieve_migration_pending(bitsieve_migration* migration, size_t count,
                                           bitsieve_rows** rows) {
  return store_result(rows,
                      [&] { return new bitsieve_rows(get_migration(migration).pending(count)); });
}

bitsieve_status bitsieve_migration_put(bitsieve_migration* migration, const bitsieve_row* rows,
                                       bitsieve_vectors vectors, size_t* stored) {
  return store_optional_result(stored, [&] {
    Migration& target = get_migration(migration);
    const auto values = read_vectors(vectors, target.dim(), "vectors");
    Pending pending;
    for (const bitsieve_row& row : to_span(rows, vectors.count, "rows")) {
      pending.ids.push_back(read_id(row.id));
      pending.versions.push_back(row.version);
    }
    return target.put(pending, values);
  });
}

bitsieve_status bitsieve_migration_search(const bitsieve_migration* migration, const float* query,
                                          size_t dim, const bitsieve_search_options* options,
                                          bitsieve_hits** hits) {
  return store_result(hits, [&] {
    return new bitsieve_hits(
        get_migration(migration).search(to_span(query, dim, "query"), read_options(options)));
  });
}

bitsieve_status bitsieve_migration_evaluate(const bitsieve_migration* migration,
                                            const bitsieve_evaluate_options* options,
                                            char** report) {
  return store_report(report, [&] {
    const Migration& target = get_migration(migration);
    return target.evaluate(read_options(options, target.dim()));
  });
}

bitsieve_status bitsieve_migration_overlap(const bitsieve_migration* migration, size_t k,
                                           double* overlap) {
  return store_result(overlap, [&] { return get_migration(migration).overlap(k); });
}

bitsieve_status bitsieve_migration_commit(bitsieve_migration* migration) {
  return translate_exceptions([&] { get_migration(migration).commit(); });
}

bitsieve_status bitsieve_migration_abort(bitsieve_migration* migration) {
  return translate_exceptions([&] { get_migration(migration).abort(); });
}

void bitsieve_migration_free(bitsieve_migration* migration) { delete migration; }
