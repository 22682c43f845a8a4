#include <algorithm>
#include <cmath>
#include <cstring>
#include <format>
#include <future>
#include <iostream>
#include <numeric>

#include "commands.hpp"
#include "output.hpp"
#include "progress_line.hpp"
#include "resume_state.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t max_batch_rows = 8192;
constexpr std::size_t max_batch_bytes = 32 << 20;

/// Whether every vector in `rows` has unit length, in which case all metrics rank them alike.
bool has_unit_vectors(const Rows& rows) {
  const std::size_t dim = rows.vectors.size() / rows.size();
  for (auto row = rows.vectors.begin(); row != rows.vectors.end(); row += dim) {
    if (std::abs(std::inner_product(row, row + dim, row, 0.0) - 1) > 0.01) return false;
  }
  return true;
}

/// Returns 0 if the size of any file is unknown, as for a pipe.
std::uint64_t sum_file_sizes(const std::vector<std::string>& files) {
  std::uint64_t total_bytes = 0;
  for (const std::string& file : files) {
    std::error_code error;
    total_bytes += std::filesystem::file_size(file == "-" ? "/dev/stdin" : file, error);
    if (error) return 0;
  }
  return total_bytes;
}

/// Whether `database` has every row of `rows` unchanged. Returns false unless the originals are
/// fp32, because other precisions cannot be compared exactly.
bool contains_identical_rows(const Database& database, const Rows& rows) {
  if (database.get_settings().originals != Originals::fp32) return false;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const auto record = std::move(database.get({&rows.ids[row], 1})[0]);
    if (!record || record->document != rows.documents[row] ||
        record->metadata != rows.metadata[row])
      return false;
    const std::span vector(record->vector);
    if (std::memcmp(vector.data(), &rows.vectors[row * vector.size()], vector.size_bytes()) != 0)
      return false;
  }
  return true;
}

class Importer {
 public:
  explicit Importer(const Arguments& arguments) : arguments_(arguments) {}

  void import_files() {
    check_no_legacy_journal(arguments_.database);
    try {
      open_database(arguments_.open);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found) throw;
    }
    ProgressLine progress_line;
    for (const std::string& file : arguments_.files) import_file(file, progress_line);
    if (!database_) throw Error(ErrorCode::invalid_argument, "the input has no rows");
    progress_line.show("finishing", imported_row_count_, 1);
    get_database().checkpoint();
  }

  /// Prints the report before it removes the resume points, so that an import that is killed
  /// without a report can always be resumed.
  void finish_import() {
    const std::string skipped_field =
        skipped_row_count_ > 0 ? std::format(R"(,"already_stored":{})", skipped_row_count_) : "";
    print_report(std::format(R"({{"imported":{},"rows":{}{}}})", imported_row_count_,
                             get_database().size(), skipped_field),
                 arguments_.json);
    flush_results();
    resume_state_.remove_selected_points(get_database());
    try {
      get_database().close();
    } catch (const Error& error) {
      // A failure status would prompt a retry, which now adds the rows without ids again.
      std::cerr << "bitsieve: warning: the import is complete, but closing the database failed: "
                << error.what() << '\n';
    }
  }

  std::string describe_progress() const {
    if (imported_row_count_ == 0) return "nothing was imported";
    return std::format("{} rows were imported, up to {}, and the same command resumes from there",
                       imported_row_count_, last_location_);
  }

 private:
  Database& get_database() { return database_.value(); }  // NOLINT(*-unchecked-optional-access)

  void open_database(const OpenOptions& options) {
    resume_state_ = ResumeState(database_.emplace(Database::open(arguments_.database, options)));
  }

  void create_database(const std::string& file, const Rows& first_batch) {
    OpenOptions options = arguments_.open;
    const auto format = arguments_.input.format ? arguments_.input.format : infer_format(file);
    if (format == Format::hnswlib && !options.metric && !has_unit_vectors(first_batch)) {
      throw Error(ErrorCode::invalid_argument,
                  file + " does not record its space: pass --metric l2, dot (for ip) or cosine");
    }
    options.dim = first_batch.vectors.size() / first_batch.size();
    // A failed import must not leave an empty database, whose dimension may be wrong.
    options.remove_if_unused = true;
    open_database(options);
  }

  /// Parses each batch while another thread writes the previous one.
  void import_file(const std::string& file, ProgressLine& progress_line) {
    InputOptions options = arguments_.input;
    if (database_) options.stored_id_kind = database_->get_settings().id_kind;
    Input input(file, options, database_ ? std::optional(database_->dim()) : std::nullopt);
    for (const std::string& note : input.get_notes()) progress_line.print_note(note);
    committed_prefix_ = read_prefix_ = {};
    std::future<void> pending_write;
    const auto wait_for_write = [&] {
      if (pending_write.valid()) pending_write.get();
    };
    for (;;) {
      const double completed_fraction =
          static_cast<double>(completed_bytes_ + input.get_reader().get_consumed_bytes()) /
          std::max<double>(total_bytes_, 1);
      Rows rows;
      try {
        rows = input.read(max_batch_rows, max_batch_bytes);
        throw_if_interrupted();  // Ctrl-C also stops a pipe's writer, truncating the input.
      } catch (...) {
        wait_for_write();
        throw;
      }
      wait_for_write();
      progress_line.show("importing", imported_row_count_,
                         total_bytes_ > 0 ? std::optional(completed_fraction) : std::nullopt);
      if (rows.size() == 0) break;
      if (!database_) create_database(file, rows);
      pending_write = std::async(std::launch::async, [&, rows = std::move(rows)] mutable {
        rows.ids.empty() ? insert_batch(input, rows) : upsert_batch(input, rows);
      });
    }
    if (read_prefix_.row_count < committed_prefix_.row_count) throw_input_changed(input);
    completed_bytes_ += input.get_reader().get_consumed_bytes();
  }

  void upsert_batch(const Input& input, Rows& rows) {
    if (contains_identical_rows(get_database(), rows)) {
      skipped_row_count_ += rows.size();
    } else {
      input.call_with_row_locations(rows.row_numbers,
                                    [&] { get_database().upsert(move_to_batch(rows)); });
    }
    record_progress(input, rows, rows.size());
  }

  /// Writes `rows`, which have no ids, unless an unfinished import committed them.
  void insert_batch(const Input& input, Rows& rows) {
    Database& database = get_database();
    const DatabaseSettings settings = database.get_settings();
    if (settings.id_kind == IdKind::string || arguments_.input.id_kind == IdKind::string) {
      input.get_reader().throw_row_error(
          rows.row_numbers[0], "the row has no id, and only integer ids can be generated");
    }
    const std::uint64_t content_hash = hash_batch(rows, read_prefix_.content_hash);
    if (read_prefix_.row_count == 0) {
      read_prefix_ = committed_prefix_ = resume_state_.select_point(
          database, input.get_reader().get_source(), content_hash, !arguments_.no_resume);
      read_prefix_.row_count = 0;
    }
    const bool is_in_committed_prefix = read_prefix_.row_count < committed_prefix_.row_count;
    read_prefix_.row_count += rows.size();
    read_prefix_.content_hash = content_hash;
    if (is_in_committed_prefix) {
      // The hash of the committed prefix can be compared only at its end.
      if (read_prefix_.row_count < committed_prefix_.row_count) return;
      if (content_hash != committed_prefix_.content_hash) throw_input_changed(input);
      skipped_row_count_ += read_prefix_.row_count;
      return record_progress(input, rows, read_prefix_.row_count);
    }
    // This handle is the only writer, so the batch's ids begin at `next_id`.
    const std::uint64_t next_id = settings.next_id.value_or(0);
    if (read_prefix_.row_count == rows.size()) read_prefix_.first_id = next_id;
    read_prefix_.end_id = next_id + rows.size();
    const WriteOptions options{.resume_token = resume_state_.update_point(read_prefix_)};
    input.call_with_row_locations(rows.row_numbers,
                                  [&] { database.insert_rows(move_to_batch(rows), options); });
    record_progress(input, rows, rows.size());
  }

  static Batch move_to_batch(Rows& rows) {
    return {std::move(rows.ids), rows.vectors, std::move(rows.documents), std::move(rows.metadata)};
  }

  void record_progress(const Input& input, const Rows& last_batch, std::size_t row_count) {
    imported_row_count_ += row_count;
    last_location_ = input.get_reader().format_location(last_batch.row_numbers.back());
  }

  [[noreturn]] void throw_input_changed(const Input& input) const {
    input.get_reader().get_source().throw_file_error(
        std::format("does not begin with the {} rows that an unfinished import committed, from id "
                    "{}: restore those rows, or pass --no-resume to add all rows again",
                    committed_prefix_.row_count, committed_prefix_.first_id));
  }

  const Arguments& arguments_;
  const std::uint64_t total_bytes_ = sum_file_sizes(arguments_.files);
  /// The total size of the files that have been read to their end.
  std::uint64_t completed_bytes_ = 0;

  std::optional<Database> database_;
  ResumeState resume_state_;
  /// The rows of the current input that earlier runs committed. Unused if the input has ids.
  ResumePoint committed_prefix_;
  /// The rows of the current input that this run has read. Unused if the input has ids.
  ResumePoint read_prefix_;

  /// The number of input rows that are in the database, including `skipped_row_count_`.
  std::size_t imported_row_count_ = 0;
  /// The number of input rows that were not written because they were already stored.
  std::size_t skipped_row_count_ = 0;
  /// The file name and line or row number of the last imported row.
  std::string last_location_;
};

}  // namespace

void run_import(const Arguments& arguments) {
  defer_interrupts();
  Importer importer(arguments);
  try {
    importer.import_files();
  } catch (const std::exception& error) {
    throw std::runtime_error(std::format("{}; {}", error.what(), importer.describe_progress()));
  }
  importer.finish_import();
}

}  // namespace bitsieve::cli
