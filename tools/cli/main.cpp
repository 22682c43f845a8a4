#include <fcntl.h>
#include <unistd.h>

#include <format>
#include <iostream>

#include "flag_groups.hpp"
#include "interrupts.hpp"
#include "output.hpp"

namespace bitsieve::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

/// Occupies any closed descriptor from 0 to 2, so that no file gets its number. Reads and writes
/// on it still fail.
void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` returns the lowest free number, which is `descriptor`.
    if (::fcntl(descriptor, F_GETFD) < 0 && ::open("/", O_PATH | O_CLOEXEC) < 0) {
      throw Error(ErrorCode::io_error, std::format("cannot reserve descriptor {}: {}", descriptor,
                                                   std::generic_category().message(errno)));
    }
  }
}

void require_usage(bool condition, const char* message) {
  if (!condition) throw CLI::ValidationError(message);
}

/// Declares each subcommand with its flags, and runs the selected one.
class CommandLine : FlagGroups {
 public:
  CommandLine() {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", BITSIEVE_VERSION);
    app_.footer("Each subcommand has its own --help, with examples.");
    app_.get_formatter()->column_width(34);
    add_import();
    add_export();
    add_search();
    add_get();
    add_delete();
    add_dedup();
    add_subcommand("stats", run_stats, "Show settings, counts and sizes", {"news.db --json"});
    add_eval();
    add_tune();
    add_rebuild();
    add_subcommand("compact", run_compact, "Remove deleted rows from the files now", {"news.db"});
    add_subcommand("verify", run_verify, "Check every checksum, the ids and the graph",
                   {"news.db"});
    add_output_directory(add_subcommand("repair", run_repair,
                                        "Copy the readable rows into a new database",
                                        {"news.db repaired.db"}));
    add_output_directory(add_subcommand(
        "backup", run_backup, "Make a consistent copy, even during writes", {"news.db monday.db"}));
    add_plan();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      if (selected_command_ == nullptr) throw CLI::RequiredError("A subcommand");
      validate_flag_combinations();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_usage;
    }
    selected_command_(arguments_);
    flush_results();
    return 0;
  }

 private:
  Flags add_subcommand(const char* name, Command* run, const char* summary,
                       std::initializer_list<const char*> examples) {
    CLI::App& subcommand = *app_.add_subcommand(name, summary);
    std::string footer = "Examples:";
    for (const char* example : examples) footer += std::format("\n  bitsieve {} {}", name, example);
    subcommand.footer(footer);
    subcommand.callback([this, run] { selected_command_ = run; });
    if (run != run_plan) {
      subcommand.add_option("database", arguments_.database, "The database directory")->required();
    }
    subcommand.add_flag("--json", arguments_.json, "Print JSON");
    return Flags(subcommand);
  }

  void validate_flag_combinations() const {
    const InputOptions& input = arguments_.input;
    const bool is_byte_quantized =
        input.quantized == Quantized::int8 || input.quantized == Quantized::uint8;
    const bool is_bit_quantized =
        input.quantized == Quantized::binary || input.quantized == Quantized::ubinary;
    require_usage(is_byte_quantized != input.ranges_file.empty(),
                  "--quantized int8 or uint8 and --ranges require each other");
    require_usage(is_bit_quantized || !input.dim, "--bits requires --quantized ubinary or binary");
    require_usage(arguments_.files.size() <= 1 ||
                      (input.ids_file + input.documents_file + input.table_file).empty(),
                  "--ids, --documents and --table require a single file of vectors");
    const int id_source_count = static_cast<int>(!arguments_.ids.empty()) + !input.ids_file.empty();
    require_usage(selected_command_ != run_get || id_source_count == 1,
                  "get takes either ids or --ids");
    require_usage(
        selected_command_ != run_delete || id_source_count + !arguments_.search.where.empty() == 1,
        "delete takes one of ids, --ids and --where");
    require_usage(
        selected_command_ != run_search || arguments_.ids.empty() != arguments_.queries.empty(),
        "search takes either --queries or --similar");
  }

  void add_import() {
    const Flags flags = add_subcommand(
        "import", run_import, "Add or replace rows, creating the database if it is missing",
        {"news.db day1.jsonl day2.jsonl", "news.db base.npy --ids ids.txt --documents titles.txt",
         "news.db items.csv --id-column sku --document-column title",
         "news.db - --format postgres --columns id,embedding < items.copy",
         "news.db int8.npy --quantized int8 --ranges ranges.npy", "news.db index.bin --metric l2"});
    flags.get_subcommand()
        .add_option(
            "files", arguments_.files,
            ".jsonl, .csv, .tsv, .npy, .fvecs, .fbin or hnswlib files; - for standard input")
        ->required();
    OpenOptions& open_options = arguments_.open;
    flags.add_choice("--durability", open_options.durability, {"full", "process"}, parse_durability,
                     "With process, a power failure may lose the latest batches");
    add_threads_flag(flags);
    flags.add_flag("--no-resume", arguments_.no_resume,
                   "Add all rows, even those that an unfinished import committed");

    const Flags creation_flags =
        flags.with_group("For a new database (by default cosine, int8 and fp32)");
    creation_flags.add_choice("--metric", open_options.metric, {"cosine", "dot", "l2"},
                              parse_metric, "");
    flags.get_subcommand().add_option("--model", open_options.model,
                                      "The embedding model's name, to record or check");
    add_index_flags(creation_flags, open_options);

    const Flags input_flags = add_input_flags(flags);
    InputOptions& input = arguments_.input;
    add_column_flag(input_flags, "--id-column", id_role,
                    "The id's column or key (default id); '' for none");
    add_column_flag(input_flags, "--document-column", document_role,
                    "The document's column or key (default document, text or content)");
    add_column_flag(input_flags, "--metadata-column", metadata_role,
                    "The column or key of a JSON object; other columns are added to it");
    input_flags.add_list("--text-columns", input.text_columns,
                         "Columns to keep as text, without type inference");
    input_flags.add_list("--number-columns", input.number_columns,
                         "Columns of numbers, even if quoted");
    input_flags.add_list("--boolean-columns", input.boolean_columns,
                         "Columns of booleans, even if quoted, or only t or only f");
    input_flags.add_list("--skip-columns", input.skipped_columns, "Columns or keys to ignore");
    const auto parse_kind = [](const std::string& name) {
      return name == "string" ? IdKind::string : IdKind::integer;
    };
    input_flags.add_choice("--id-kind", input.id_kind, {"integer", "string"}, parse_kind,
                           "Convert ids to this kind");
    input_flags.add_text("--ids", input.ids_file, "FILE",
                         "An id for each vector: .txt, .npy or a table");
    input_flags.add_text("--documents", input.documents_file, "FILE",
                         "A document for each vector: .txt, .npy or a table");
    input_flags.add_text("--table", input.table_file, "FILE",
                         "Ids, documents and metadata: .jsonl, .csv or .tsv");
  }

  void add_export() {
    const Flags flags = add_subcommand(
        "export", run_export, "Write rows to a file that import reads back",
        {"news.db all.jsonl", R"(news.db english.csv --where '{"lang":"en"}')",
         "news.db base.npy    # and base.table.jsonl", "news.db - | gzip > all.jsonl.gz"});
    flags.get_subcommand()
        .add_option("file", arguments_.destination,
                    ".jsonl, .csv, .tsv or .npy; - for standard output")
        ->required();
    add_where_flag(flags);
    const auto parse_format = [](const std::string& name) { return infer_format("file." + name); };
    flags.add_choice("--format", arguments_.input.format, {"jsonl", "csv", "tsv", "npy"},
                     parse_format, "By default, inferred from the extension; jsonl for -");
    flags.add_text("--table", arguments_.input.table_file, "FILE",
                   "For .npy: the file for ids, documents and metadata");
    flags.add_flag("--verbatim", arguments_.verbatim,
                   "In CSV, put no ' before text that looks like a formula");
  }

  void add_search() {
    const Flags flags = add_subcommand(
        "search", run_search, "Find each query's nearest rows",
        {R"(news.db --queries q.npy -k 10 --where '{"lang":"en"}' --json)",
         "news.db --queries - --threshold 0.9 < queries.jsonl", "news.db --similar 17"});
    SearchOptions& options = arguments_.search;
    add_query_flags(flags, "A file of vectors, as for import; - for standard input");
    CLI::Option* similar_flag = flags.get_subcommand().add_option(
        "--similar", arguments_.ids, "Use these stored rows as the queries");
    add_k_flag(flags);
    add_where_flag(flags);
    add_recall_flags(flags);
    add_threshold_flag(flags, "Return every row with this score or a better one")
        ->excludes(similar_flag, flags.get_subcommand().get_option("--ef"),
                   flags.get_subcommand().get_option("--scan"),
                   flags.get_subcommand().add_option("--group-by", options.group_by,
                                                     "Keep the best row for each value of a field"),
                   flags.add_number("--diversity", options.diversity,
                                    "Weight of dissimilarity between hits (MMR)", "from 0 to 1",
                                    [](double value) { return value >= 0 && value <= 1; }));
    add_threads_flag(flags);
  }

  void add_get() {
    add_id_flags(add_subcommand("get", run_get, "Print rows as JSON Lines",
                                {"news.db 17 42", "news.db --ids ids.txt"}));
  }

  void add_delete() {
    const Flags flags =
        add_subcommand("delete", run_delete, "Delete rows by id or by filter",
                       {"news.db 17 42", R"(news.db --where '{"year":{"$lt":2020}}')",
                        "news.db --ids - < stale.txt"});
    add_id_flags(flags);
    add_where_flag(flags);
  }

  void add_dedup() {
    const Flags flags =
        add_subcommand("dedup", run_dedup, "Print groups of near-duplicate ids, one per line",
                       {"news.db --threshold 0.95"});
    add_threshold_flag(flags, "Minimum score of a pair (l2: maximum distance)")->required();
    add_where_flag(flags);
  }

  void add_tune() {
    const Flags flags = add_subcommand("tune", run_tune, "Calibrate recall on real queries",
                                       {"news.db --queries q.npy"});
    add_query_flags(flags, "A file of vectors, as for import; - for standard input")->required();
    add_k_flag(flags);
  }

  void add_eval() {
    const Flags flags =
        add_subcommand("eval", run_eval, "Measure recall and speed against exact search",
                       {"news.db --queries q.npy --recall 0.95",
                        "news.db --queries q.jsonl --relevance qrels.tsv --labels topics.txt",
                        "news.db --queries q.npy --sweep --target 0.95 --report sweep.html"});
    CLI::Option* queries_flag =
        add_query_flags(flags, "A file of vectors; by default, a sample of stored rows");
    add_k_flag(flags);
    std::vector<CLI::Option*> evaluation_flags = add_recall_flags(flags);
    evaluation_flags.insert(
        evaluation_flags.end(),
        {add_where_flag(flags),
         flags
             .add_text("--relevance", arguments_.relevance, "FILE",
                       "Lines of query, id and gain, for NDCG@10")
             ->needs(queries_flag),
         flags
             .add_text("--labels", arguments_.labels, "FILE",
                       "A group name for each query, one per line")
             ->needs(queries_flag),
         flags.add_text("--truth-cache", arguments_.truth_cache, "DIRECTORY",
                        "Cache exact results here between runs (default: no cache)"),
         flags.add_flag("--no-truth-cache", arguments_.no_truth_cache, "Ignore --truth-cache")});
    flags
        .add_text("--ids", arguments_.input.ids_file, "FILE",
                  "The query ids that are used in --relevance")
        ->needs(queries_flag);
    add_threads_flag(flags);

    const Flags sweep_flags = flags.with_group("Sweep");
    SweepOptions& options = arguments_.sweep;
    CLI::Option* sweep_flag = sweep_flags.add_flag(
        "--sweep", arguments_.is_sweep, "Try dimensions, precisions and beam widths on a sample");
    for (CLI::Option* option : evaluation_flags) sweep_flag->excludes(option);
    for (CLI::Option* option :
         {sweep_flags.add_fraction("--target", options.target, "Target recall (default 0.95)"),
          sweep_flags.add_text("--report", arguments_.destination, "FILE",
                               "Write an HTML page with plots"),
          sweep_flags.add_count("--sample-rows", options.sample_rows,
                                "Sample size (default 10,000)"),
          add_reduce_flag(sweep_flags, options.reduce)}) {
      option->needs(sweep_flag);
    }
  }

  void add_rebuild() {
    const Flags flags =
        add_subcommand("rebuild", run_rebuild, "Change the index's dimension, precision or degree",
                       {"news.db --index-dim 256 --reduce pca --dry-run",
                        "news.db --index-dim 256 --originals none --allow-loss --min-recall 0.9",
                        "news.db --abandon"});
    RebuildOptions& options = arguments_.rebuild;
    add_index_flags(flags, options);
    add_reduce_flag(flags, options.reduce);
    flags.add_flag("--allow-loss", options.allow_loss, "Permit a change that cannot be undone");
    flags.add_fraction("--min-recall", options.min_recall, "Do not switch below this recall@10");
    flags.add_flag("--dry-run", options.dry_run,
                   "Only report recall, speed and size, from a sample");
    add_query_flags(flags, "Vectors for --min-recall and --dry-run");
    CLI::Option* sample_flag =
        flags.add_text("--sample", arguments_.sample, "FILE", "Vectors to fit the PCA on");
    flags
        .add_text("--weights", arguments_.weights, "FILE",
                  "A weight for each --sample vector, one per line")
        ->needs(sample_flag);
    add_threads_flag(flags);
    const auto other_flags = flags.get_subcommand().get_options([](const CLI::Option* option) {
      return option->nonpositional() && !option->check_name("--json") &&
             !option->check_name("--help");
    });
    const CLI::Option* abandon_flag =
        flags.add_flag("--abandon", arguments_.abandon,
                       "Remove the files of an interrupted rebuild or a migration");
    flags.get_subcommand().parse_complete_callback([abandon_flag, other_flags] {
      require_usage(abandon_flag->empty() || std::all_of(other_flags.begin(), other_flags.end(),
                                                         std::mem_fn(&CLI::Option::empty)),
                    "--abandon takes no other flag");
    });
  }

  void add_plan() {
    const Flags flags = add_subcommand(
        "plan", run_plan, "Estimate memory, disk and reads per query; needs no database",
        {"--rows 40M --dim 768 --ram 8GiB",
         "--rows 120M --dim 768 --index-dim 256 --originals none"});
    PlanOptions& options = arguments_.plan;
    flags.add_count("--rows", options.rows, "Row count, such as 250k, 40M or 1B")->required();
    flags.add_count("--dim", options.dim, "Vector dimension", 1, max_dim)->required();
    add_index_flags(flags, options);
    flags.add_size("--text", options.text_bytes,
                   "Mean size of a row's string id, document and metadata");
    flags.add_size("--ram", options.ram_bytes,
                   "Report whether the database fits in this much memory");
  }

  CLI::App app_{"Bitsieve, an embedded vector database", "bitsieve"};
  Command* selected_command_ = nullptr;
};

}  // namespace
}  // namespace bitsieve::cli

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    bitsieve::cli::reserve_standard_descriptors();
    return bitsieve::cli::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    std::cout.flush();
    std::cerr << "bitsieve: " << error.what() << '\n';
    bitsieve::cli::reraise_interrupt();
    return bitsieve::cli::exit_failure;
  }
}
