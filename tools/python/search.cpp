#include "engine_calls.hpp"

namespace bitsieve::python {
namespace {

/// Converts the arguments common to all searches, in the order of `_Options` in `_core.pyi`. A
/// tuple has less overhead per search than a dictionary.
SearchOptions to_search_options(const nb::tuple& arguments) {
  return {.k = to_count(arguments[0], "k"),
          .where = to_text(arguments[1], "where"),
          .recall = to_number(arguments[2], "recall"),
          .ef = convert_optional(to_count, arguments[3], "ef"),
          .exact = to_bool(arguments[4], "exact"),
          .scan = to_bool(arguments[6], "scan"),
          .group_by = convert_optional(to_text, arguments[5], "group_by"),
          .diversity = to_number(arguments[7], "diversity"),
          .expected_model = convert_optional(to_size, arguments[8], "expected_model")};
}

template <typename Source>
Hits search(const Source& source, nb::handle query, const nb::tuple& arguments) {
  const FloatArray floats(query, 1, std::nullopt, "query");
  return run_without_gil([&, options = to_search_options(arguments)] {
    return source.search(floats.get_values(), options);
  });
}

std::vector<Hits> search_batch(const Database& db, nb::handle queries, const nb::tuple& arguments,
                               nb::handle threads, nb::handle progress_callback) {
  const FloatArray floats(queries, 2, get_dimension(db), "query");
  SearchOptions options = to_search_options(arguments);
  options.threads = convert_optional(to_count, threads, "threads").value_or(0);
  auto results = run_with_progress(progress_callback,
                                   [&] { return db.search_batch(floats.get_values(), options); });
  if (results.size() != floats.get_row_count()) {
    throw Error(ErrorCode::invalid_argument, "a migration has changed the database's dimension");
  }
  return results;
}

Hits similar(const Database& db, const nb::list& id, const nb::tuple& arguments) {
  return run_without_gil([&, ids = to_ids(id), options = to_search_options(arguments)] {
    return db.similar(ids.at(0), options);
  });
}

Hits search_range(const Database& db, nb::handle query, nb::handle threshold, nb::handle where,
                  nb::handle limit, nb::handle recall, nb::handle exact,
                  nb::handle expected_model) {
  const FloatArray floats(query, 1, std::nullopt, "query");
  const RangeOptions options{to_text(where, "where"), convert_optional(to_count, limit, "limit"),
                             to_number(recall, "recall"), to_bool(exact, "exact"),
                             convert_optional(to_size, expected_model, "expected_model")};
  return run_without_gil([&, score = to_number(threshold, "threshold")] {
    return db.search_range(floats.get_values(), score, options);
  });
}

std::vector<std::vector<Id>> duplicates(const Database& db, nb::handle threshold, nb::handle where,
                                        nb::handle progress_callback) {
  return run_with_progress(progress_callback, [&, score = to_number(threshold, "threshold"),
                                               filter = to_text(where, "where")] {
    return db.duplicates(score, filter);
  });
}

std::string tune(Database& db, nb::handle queries, nb::handle k, nb::handle progress_callback) {
  const FloatArray floats(queries, 2, get_dimension(db), "query");
  return run_with_progress(progress_callback, [&, neighbor_count = to_count(k, "k")] {
    return to_json(db.tune(floats.get_values(), neighbor_count));
  });
}

Judgements to_judgements(const nb::dict& gains) {
  Judgements judgements;
  for (const auto [key, gain] : gains) {
    const auto id = try_to_id(key);
    if (!id) {
      throw Error(ErrorCode::invalid_argument,
                  "an id in relevance must be a signed 64-bit integer or valid text");
    }
    judgements[*id] = to_number(gain, "a gain in relevance");
  }
  return judgements;
}

template <typename Source>
std::string evaluate(const Source& source, nb::handle queries, const nb::tuple& arguments,
                     const nb::list& relevance, const nb::list& labels, nb::handle truth_cache,
                     nb::handle progress_callback) {
  const OptionalFloatArray floats(queries, 2, get_dimension(source), "query");
  EvaluateOptions options{.queries = floats.get_values(),
                          .search = to_search_options(arguments),
                          .truth_cache = convert_optional(to_path, truth_cache, "truth_cache")};
  for (const nb::handle gains : relevance) {
    options.relevance.push_back(to_judgements(nb::cast<nb::dict>(gains)));
  }
  for (const nb::handle label : labels) options.labels.push_back(to_text(label, "a label"));
  return run_with_progress(progress_callback, [&] { return to_json(source.evaluate(options)); });
}

/// Returns a binding that lists `field(hits, rank)` for every hit.
template <typename Field>
auto bind_column(Field field) {
  return [field](const Hits& hits) {
    nb::list values;
    for (std::size_t rank = 0; rank < hits.size(); ++rank) values.append(field(hits, rank));
    return values;
  };
}

template <typename Source>
void bind_common_methods(nb::class_<Source>& source) {
  source.def("search", &search<Source>, any_argument, any_argument)
      .def("evaluate", &evaluate<Source>, any_argument, any_argument, any_argument, any_argument,
           any_argument, any_argument);
}

}  // namespace

void bind_search(nb::module_& module, nb::class_<Database>& database,
                 nb::class_<Migration>& migration) {
  nb::class_<Hits>(module, "Hits")
      .def("ids", bind_column([](const Hits& hits, std::size_t rank) { return hits[rank].id; }))
      .def("scores",
           bind_column([](const Hits& hits, std::size_t rank) { return hits[rank].score; }))
      .def("documents",
           bind_column([](const Hits& hits, std::size_t rank) { return hits.document(rank); }))
      .def("metadata",
           bind_column([](const Hits& hits, std::size_t rank) { return hits.metadata(rank); }))
      .def("group_keys", bind_column([](const Hits& hits, std::size_t rank) -> nb::object {
             const auto key = hits.get_group_key(rank);
             return key ? nb::object(nb::bytes(key->data(), key->size())) : nb::none();
           }))
      .def("stats", [](const Hits& hits) { return to_json(hits.stats()); });
  bind_common_methods(database);
  bind_common_methods(migration);
  database
      .def("search_batch", &search_batch, any_argument, any_argument, any_argument, any_argument)
      .def("search_range", &search_range, any_argument, any_argument, any_argument, any_argument,
           any_argument, any_argument, any_argument)
      .def("similar", &similar)
      .def("duplicates", &duplicates, any_argument, any_argument, any_argument)
      .def("tune", &tune, any_argument, any_argument, any_argument);
}

}  // namespace bitsieve::python
