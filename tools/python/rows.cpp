#include "engine_calls.hpp"

namespace bitsieve::python {
namespace {

/// A batch, with the arrays that it borrows.
struct BatchArguments {
  /// If `ids` is null, the batch has no ids.
  BatchArguments(const Database& db, const nb::list* ids, nb::handle source_vectors,
                 const nb::list& documents, const nb::list& metadata,
                 nb::handle source_next_vectors)
      : vectors(source_vectors, 2, get_dimension(db), "vector"),
        batch{ids != nullptr ? to_ids(*ids) : std::vector<Id>(), vectors.get_values(),
              to_texts(documents, "document"), to_texts(metadata, "metadata")} {
    if (ids != nullptr) vectors.check_row_count(batch.ids.size(), "vectors");
    if (source_next_vectors.is_none()) return;
    next_vectors.emplace(source_next_vectors, 2, std::nullopt, "next vector");
    next_vectors->check_row_count(vectors.get_row_count(), "next vectors");
    batch.next_vectors = next_vectors->get_values();
    if (batch.next_vectors.empty() && vectors.get_row_count() > 0)
      throw Error(0, "the next vector is empty");
  }

  FloatArray vectors;
  std::optional<FloatArray> next_vectors;
  Batch batch;
};

WriteOptions to_write_options(nb::handle expected_model, nb::handle resume_token) {
  WriteOptions options{convert_optional(to_size, expected_model, "expected_model")};
  if (resume_token.is_none()) return options;
  if (!nb::isinstance<nb::tuple>(resume_token) || nb::len(resume_token) != 2) {
    throw Error(ErrorCode::invalid_argument, "resume_token must be a tuple of a key and a value",
                {"resume_token"});
  }
  options.resume_token = {to_text(resume_token[0], "the key of resume_token"),
                          to_text(resume_token[1], "the value of resume_token")};
  return options;
}

std::string list_resume_tokens(const Database& db) {
  return run_without_gil([&] { return to_json(db.list_resume_tokens()); });
}

void remove_resume_token(Database& db, nb::handle key) {
  run_without_gil([&, text = to_text(key, "key")] { db.remove_resume_token(text); });
}

void upsert(Database& db, const nb::list& ids, nb::handle vectors, const nb::list& documents,
            const nb::list& metadata, nb::handle next_vectors, nb::handle expected_model,
            nb::handle resume_token) {
  const BatchArguments arguments(db, &ids, vectors, documents, metadata, next_vectors);
  const WriteOptions options = to_write_options(expected_model, resume_token);
  run_without_gil([&] { db.upsert(arguments.batch, options); });
}

std::vector<Id> insert_rows(Database& db, nb::handle vectors, const nb::list& documents,
                            const nb::list& metadata, nb::handle next_vectors,
                            nb::handle expected_model, nb::handle resume_token) {
  BatchArguments arguments(db, nullptr, vectors, documents, metadata, next_vectors);
  const WriteOptions options = to_write_options(expected_model, resume_token);
  return run_without_gil([&] { return db.insert_rows(std::move(arguments.batch), options); });
}

void validate_batch(const Database& db, const nb::list& ids, nb::handle vectors,
                    const nb::list& documents, const nb::list& metadata, nb::handle next_vectors) {
  const BatchArguments arguments(db, &ids, vectors, documents, metadata, next_vectors);
  run_without_gil([&] { db.validate_batch(arguments.batch); });
}

std::size_t remove(Database& db, const nb::list& ids) {
  return run_without_gil([&, deleted_ids = to_ids(ids)] { return db.remove(deleted_ids); });
}

bool contains(const Database& db, nb::handle id) {
  return run_without_gil(
      [&, requested_id = try_to_id(id)] { return requested_id && db.contains(*requested_id); });
}

nb::object to_python(const Record& record) {
  const nb::bytearray vector(record.vector.data(), record.vector.size() * sizeof(float));
  return nb::make_tuple(record.id, vector, record.document, record.metadata);
}

nb::list get(const Database& db, const nb::list& ids) {
  nb::list rows;
  for (const auto& record :
       run_without_gil([&, requested_ids = to_ids(ids)] { return db.get(requested_ids); })) {
    rows.append(record ? to_python(*record) : nb::none());
  }
  return rows;
}

nb::list read_next_rows(Cursor& cursor, nb::handle batch_size) {
  const std::size_t count = to_count(batch_size, "batch_size");
  nb::list rows;
  for (const Record& record : run_without_gil([&] { return cursor.next(count); })) {
    rows.append(to_python(record));
  }
  return rows;
}

/// Returns a binding that passes its `where` argument to `method`.
template <typename Method>
auto bind_with_filter(Method method) {
  return [method](Database& db, nb::handle where) {
    return run_without_gil([&, filter = to_text(where, "where")] { return (db.*method)(filter); });
  };
}

}  // namespace

void bind_rows(nb::module_& module, nb::class_<Database>& database) {
  nb::class_<Cursor>(module, "Cursor").def("next", &read_next_rows, any_argument);
  database
      .def("upsert", &upsert, any_argument, any_argument, any_argument, any_argument, any_argument,
           any_argument, any_argument)
      .def("insert_rows", &insert_rows, any_argument, any_argument, any_argument, any_argument,
           any_argument, any_argument)
      .def("validate_batch", &validate_batch, any_argument, any_argument, any_argument,
           any_argument, any_argument)
      .def("list_resume_tokens", &list_resume_tokens)
      .def("remove_resume_token", &remove_resume_token, any_argument)
      .def("remove", &remove)
      .def("remove_where", bind_with_filter(&Database::remove_where))
      .def("get", &get)
      .def("contains", &contains, any_argument)
      .def("size", bind_without_gil<Database>(&Database::size))
      .def("count", bind_with_filter(&Database::count))
      .def("scan", bind_with_filter(&Database::scan));
}

}  // namespace bitsieve::python
