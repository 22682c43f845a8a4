// Runs one job of `bench/run width` (see bench/operations) through the C++ API or the C ABI, and
// prints its duration in seconds.
//   bitsieve_width c++|c DATABASE < JOB.json

#include <chrono>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "bitsieve/bitsieve.h"
#include "bitsieve/database.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Strings = std::span<const std::string>;
using Floats = std::span<const float>;

constexpr std::size_t rows_per_page = 1024;

/// Mirrors `Job` in bench/operations/jobs.py, except that `vectors` is the path of a float32 file.
struct Job {
  std::string action, vectors, document, where, target;
  std::vector<std::string> ids, metadata;
  std::size_t batch_size = 0, k = 0, repeat_count = 0;
  bool exact = false;
  double threshold = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, action, vectors, document, where, target, ids, metadata,
                                   batch_size, k, repeat_count, exact, threshold)

class CppClient {
 public:
  CppClient(const char* path, const Job& job) : db_(bitsieve::Database::open(path)), job_(job) {}

  std::size_t get_dimension() const { return db_.dim(); }
  void write_rows(Strings ids, Floats vectors, Strings metadata) {
    db_.upsert(
        {to_ids(ids), vectors, {ids.size(), job_.document}, {metadata.begin(), metadata.end()}});
  }
  void get(Strings ids) { db_.get(to_ids(ids)); }
  void remove(Strings ids) { db_.remove(to_ids(ids)); }
  void remove_where() { db_.remove_where(job_.where); }
  void count() { db_.count(job_.where); }
  void scan() {
    for (auto cursor = db_.scan(); !cursor.next(rows_per_page).empty();) {
    }
  }
  void search(Floats query) {
    db_.search(query, {.k = job_.k, .where = job_.where, .exact = job_.exact});
  }
  void search_batch(Floats queries) { db_.search_batch(queries, {.k = job_.k}); }
  void search_range(Floats query) { db_.search_range(query, job_.threshold); }
  void rebuild() { db_.rebuild({.rescore = bitsieve::parse_rescore(job_.target)}); }
  void backup() { db_.backup(job_.target); }
  void verify() { db_.verify(); }
  void close() { db_.close(); }

 private:
  static std::vector<bitsieve::Id> to_ids(Strings ids) { return {ids.begin(), ids.end()}; }

  bitsieve::Database db_;
  const Job& job_;
};

class CClient {
 public:
  CClient(const char* path, const Job& job) : job_(job) {
    check_status(bitsieve_open(path, nullptr, &db_));
    check_status(bitsieve_dim(db_, &dim_));
    search_options_.struct_size = sizeof search_options_;
    search_options_.k = job.k;
    search_options_.where = job.where.empty() ? nullptr : job.where.c_str();
    search_options_.exact = job.exact;
  }

  std::size_t get_dimension() const { return dim_; }
  void write_rows(Strings ids, Floats vectors, Strings metadata) {
    const auto converted_ids = to_ids(ids);
    const std::vector documents(ids.size(), to_text(job_.document));
    std::vector<bitsieve_text> metadata_texts;
    std::transform(metadata.begin(), metadata.end(), std::back_inserter(metadata_texts), to_text);
    bitsieve_batch batch{};
    batch.struct_size = sizeof batch;
    batch.ids = converted_ids.data();
    batch.vectors = to_vectors(vectors);
    batch.documents = documents.data();
    batch.metadata = metadata_texts.data();
    check_status(bitsieve_upsert(db_, &batch));
  }
  void get(Strings ids) {
    bitsieve_rows* rows = nullptr;
    check_status(bitsieve_get(db_, to_ids(ids).data(), ids.size(), &rows));
    bitsieve_rows_free(rows);
  }
  void remove(Strings ids) {
    check_status(bitsieve_delete(db_, to_ids(ids).data(), ids.size(), nullptr));
  }
  void remove_where() { check_status(bitsieve_delete_where(db_, search_options_.where, nullptr)); }
  void count() {
    std::size_t row_count = 0;
    check_status(bitsieve_count(db_, search_options_.where, &row_count));
  }
  void scan() {
    bitsieve_cursor* cursor = nullptr;
    check_status(bitsieve_scan(db_, nullptr, &cursor));
    for (std::size_t size = 1; size > 0;) {
      bitsieve_rows* rows = nullptr;
      check_status(bitsieve_cursor_next(cursor, rows_per_page, &rows));
      size = bitsieve_rows_size(rows);
      bitsieve_rows_free(rows);
    }
    bitsieve_cursor_free(cursor);
  }
  void search(Floats query) {
    bitsieve_hits* hits = nullptr;
    check_status(bitsieve_search(db_, query.data(), dim_, &search_options_, &hits));
    bitsieve_hits_free(hits);
  }
  void search_batch(Floats queries) {
    std::vector<bitsieve_hits*> hits(queries.size() / dim_);
    check_status(bitsieve_search_batch(db_, to_vectors(queries), &search_options_, hits.data()));
    std::for_each(hits.begin(), hits.end(), bitsieve_hits_free);
  }
  void search_range(Floats query) {
    bitsieve_hits* hits = nullptr;
    check_status(bitsieve_search_range(db_, query.data(), dim_, job_.threshold, nullptr, &hits));
    bitsieve_hits_free(hits);
  }
  void rebuild() {
    bitsieve_rebuild_options options{};
    options.struct_size = sizeof options;
    options.rescore = job_.target.c_str();
    check_status(bitsieve_rebuild(db_, &options, nullptr));
  }
  void backup() { check_status(bitsieve_backup(db_, job_.target.c_str())); }
  void verify() { check_status(bitsieve_verify(db_, nullptr)); }
  void close() { check_status(bitsieve_close(db_)); }

 private:
  static void check_status(bitsieve_status status) {
    if (status != BITSIEVE_OK) throw std::runtime_error(bitsieve_last_error());
  }
  static bitsieve_text to_text(const std::string& text) { return {text.data(), text.size()}; }
  static std::vector<bitsieve_id> to_ids(Strings ids) {
    std::vector<bitsieve_id> converted;
    for (const std::string& id : ids) converted.push_back({0, to_text(id)});
    return converted;
  }
  bitsieve_vectors to_vectors(Floats values) const {
    return {values.data(), values.size() / dim_, dim_};
  }

  bitsieve_database* db_ = nullptr;
  std::size_t dim_ = 0;
  bitsieve_search_options search_options_{};
  const Job& job_;
};

template <typename Client>
void run_job(Client& db, const Job& job, Floats vectors) {
  const std::size_t dim = db.get_dimension();
  for (std::size_t offset = 0; offset < std::max(job.ids.size(), vectors.size() / dim);
       offset += job.batch_size) {
    const auto slice_strings = [&](Strings strings) {
      return strings.subspan(offset, job.batch_size);
    };
    const auto slice_vectors = [&] { return vectors.subspan(offset * dim, job.batch_size * dim); };
    if (job.action == "write")
      db.write_rows(slice_strings(job.ids), slice_vectors(), slice_strings(job.metadata));
    if (job.action == "get") db.get(slice_strings(job.ids));
    if (job.action == "delete") db.remove(slice_strings(job.ids));
    if (job.action == "search")
      job.batch_size > 1 ? db.search_batch(slice_vectors()) : db.search(slice_vectors());
    if (job.action == "range") db.search_range(slice_vectors());
  }
  if (job.action == "delete" && job.ids.empty()) db.remove_where();
  if (job.action == "count") db.count();
  if (job.action == "scan") db.scan();
  if (job.action == "rebuild") db.rebuild();
  if (job.action == "backup") db.backup();
  if (job.action == "verify") db.verify();
}

/// Returns the duration of the last repetition of `job`. For the action "open", returns the time to
/// open and close the database.
template <typename Client>
std::chrono::duration<double> time_job(const char* path, const Job& job) {
  std::vector<float> vectors(std::filesystem::file_size(job.vectors) / sizeof(float));
  std::ifstream(job.vectors, std::ios::binary)
      .read(reinterpret_cast<char*>(vectors.data()), std::ssize(std::as_bytes(std::span(vectors))));
  const auto open_start = Clock::now();
  Client db(path, job);
  Clock::duration last_duration{};
  for (std::size_t repeat = 0; repeat < job.repeat_count; ++repeat) {
    const auto start = Clock::now();
    run_job(db, job, vectors);
    last_duration = Clock::now() - start;
  }
  db.close();
  return job.action == "open" ? Clock::now() - open_start : last_duration;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: bitsieve_width c++|c DATABASE < JOB.json");
  const auto job = nlohmann::json::parse(std::cin).get<Job>();
  const auto measure_job =
      std::string_view(argv[1]) == "c" ? time_job<CClient> : time_job<CppClient>;
  std::cout << measure_job(argv[2], job).count() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
