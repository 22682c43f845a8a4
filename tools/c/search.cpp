#include <algorithm>

#include "tools/c/arguments.hpp"
#include "tools/c/results.hpp"

using namespace bitsieve;
using namespace bitsieve::c;

bitsieve_status bitsieve_search(const bitsieve_database* db, const float* query, size_t dim,
                                const bitsieve_search_options* options, bitsieve_hits** hits) {
  return store_result(hits, [&] {
    return new bitsieve_hits(
        get_database(db).search(to_span(query, dim, "query"), read_options(options)));
  });
}

bitsieve_status bitsieve_search_batch(const bitsieve_database* db, bitsieve_vectors queries,
                                      const bitsieve_search_options* options,
                                      bitsieve_hits** hits) {
  return translate_exceptions([&] {
    const auto results = to_span(hits, queries.count, "hits");
    std::fill(results.begin(), results.end(), nullptr);
    const Database& database = get_database(db);
    const auto values = read_vectors(queries, database.dim(), "queries");
    std::vector<std::unique_ptr<bitsieve_hits>> handles;
    for (Hits& query_hits : database.search_batch(values, read_options(options))) {
      handles.push_back(std::make_unique<bitsieve_hits>(std::move(query_hits)));
    }
    if (handles.size() != results.size())
      throw_invalid_argument("a migration has changed the dimension");
    for (std::size_t i = 0; i < handles.size(); ++i) results[i] = handles[i].release();
  });
}

bitsieve_status bitsieve_search_range(const bitsieve_database* db, const float* query, size_t dim,
                                      double threshold, const bitsieve_range_options* options,
                                      bitsieve_hits** hits) {
  return store_result(hits, [&] {
    return new bitsieve_hits(get_database(db).search_range(to_span(query, dim, "query"), threshold,
                                                           read_options(options)));
  });
}

bitsieve_status bitsieve_similar(const bitsieve_database* db, bitsieve_id id,
                                 const bitsieve_search_options* options, bitsieve_hits** hits) {
  return store_result(hits, [&] {
    return new bitsieve_hits(get_database(db).similar(read_id(id), read_options(options)));
  });
}

bitsieve_status bitsieve_duplicates(const bitsieve_database* db, double threshold,
                                    const char* where, bitsieve_groups** groups) {
  return store_result(groups, [&] {
    return new bitsieve_groups(get_database(db).duplicates(threshold, to_string_view(where)));
  });
}
