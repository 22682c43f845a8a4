#include "tools/c/arguments.hpp"
#include "tools/c/results.hpp"

using namespace bitsieve;
using namespace bitsieve::c;

struct bitsieve_cursor {
  Cursor cursor;
};

bitsieve_status bitsieve_open(const char* path, const bitsieve_open_options* options,
                              bitsieve_database** db) {
  return store_result(db, [&] {
    return new bitsieve_database{
        Database::open(require_non_null(path, "path"), read_options(options))};
  });
}

bitsieve_status bitsieve_read_settings(const char* path, char** report) {
  return store_report(report,
                      [&] { return Database::read_settings(require_non_null(path, "path")); });
}

bitsieve_status bitsieve_close(bitsieve_database* db) {
  const std::unique_ptr<bitsieve_database> handle(db);
  return translate_exceptions([&] {
    if (handle) handle->database.close();
  });
}

bitsieve_status bitsieve_upsert(bitsieve_database* db, const bitsieve_batch* batch) {
  return translate_exceptions(
      [&] { get_database(db).upsert(read_batch(batch), read_options(batch)); });
}

bitsieve_status bitsieve_insert_rows(bitsieve_database* db, const bitsieve_batch* batch,
                                     bitsieve_rows** rows) {
  return store_result(rows, [&] {
    Database& database = get_database(db);
    Batch cpp_batch = read_batch(batch, false);
    // This call only checks the dimension.
    read_vectors(batch->vectors, database.dim(), "vectors");
    std::vector<Record> records;
    for (Id& id : database.insert_rows(std::move(cpp_batch), read_options(batch))) {
      records.push_back({.id = std::move(id)});
    }
    return new bitsieve_rows(std::move(records));
  });
}

bitsieve_status bitsieve_validate_batch(const bitsieve_database* db, const bitsieve_batch* batch) {
  return translate_exceptions([&] { get_database(db).validate_batch(read_batch(batch)); });
}

bitsieve_status bitsieve_list_resume_tokens(const bitsieve_database* db, char** report) {
  return store_report(report, [&] { return get_database(db).list_resume_tokens(); });
}

bitsieve_status bitsieve_remove_resume_token(bitsieve_database* db, const char* key) {
  return translate_exceptions(
      [&] { get_database(db).remove_resume_token(require_non_null(key, "key")); });
}

bitsieve_status bitsieve_delete(bitsieve_database* db, const bitsieve_id* ids, size_t count,
                                size_t* deleted) {
  return store_optional_result(deleted,
                               [&] { return get_database(db).remove(read_ids(ids, count)); });
}

bitsieve_status bitsieve_delete_where(bitsieve_database* db, const char* where, size_t* deleted) {
  return store_optional_result(
      deleted, [&] { return get_database(db).remove_where(to_string_view(where)); });
}

bitsieve_status bitsieve_get(const bitsieve_database* db, const bitsieve_id* ids, size_t count,
                             bitsieve_rows** rows) {
  return store_result(rows, [&] {
    const std::vector<Id> requested_ids = read_ids(ids, count);
    auto stored_records = get_database(db).get(requested_ids);
    std::vector<Record> records;
    for (std::size_t i = 0; i < count; ++i) {
      records.push_back(std::move(stored_records[i]).value_or(Record{.id = requested_ids[i]}));
    }
    return new bitsieve_rows(std::move(records));
  });
}

bitsieve_status bitsieve_contains(const bitsieve_database* db, bitsieve_id id, bool* found) {
  return store_result(found, [&] { return get_database(db).contains(read_id(id)); });
}

bitsieve_status bitsieve_count(const bitsieve_database* db, const char* where, size_t* count) {
  return store_result(count, [&] {
    return where != nullptr ? get_database(db).count(where) : get_database(db).size();
  });
}

bitsieve_status bitsieve_dim(const bitsieve_database* db, size_t* dim) {
  return store_result(dim, [&] { return get_database(db).dim(); });
}

bitsieve_status bitsieve_scan(const bitsieve_database* db, const char* where,
                              bitsieve_cursor** cursor) {
  return store_result(
      cursor, [&] { return new bitsieve_cursor{get_database(db).scan(to_string_view(where))}; });
}

bitsieve_status bitsieve_cursor_next(bitsieve_cursor* cursor, size_t count, bitsieve_rows** rows) {
  return store_result(rows, [&] {
    return new bitsieve_rows(require_non_null(cursor, "cursor")->cursor.next(count));
  });
}

void bitsieve_cursor_free(bitsieve_cursor* cursor) { delete cursor; }
