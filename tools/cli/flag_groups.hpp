#pragma once

#include <cmath>

#include "commands.hpp"
#include "flags.hpp"

namespace bitsieve::cli {

/// Declares the flags that several subcommands share, and owns the `Arguments` that they set.
class FlagGroups {
 protected:
  void add_output_directory(const Flags& flags) {
    flags.get_subcommand()
        .add_option("destination", arguments_.destination, "A directory to create")
        ->required();
  }

  CLI::Option* add_where_flag(const Flags& flags) {
    return flags.add_text("--where", arguments_.search.where, "JSON",
                          R"(A filter, such as '{"lang":"en"}')");
  }

  void add_id_flags(const Flags& flags) {
    flags.get_subcommand().add_option("ids", arguments_.ids,
                                      "Row ids; put -- before a negative one");
    flags.add_text("--ids", arguments_.input.ids_file, "FILE",
                   "One id per line; - for standard input");
  }

  CLI::Option* add_threshold_flag(const Flags& flags, const char* help) {
    return flags.add_number("--threshold", arguments_.threshold, help, "a number",
                            [](double value) { return std::isfinite(value); });
  }

  /// `Options` is `OpenOptions`, `RebuildOptions` or `PlanOptions`.
  template <typename Options>
  void add_index_flags(const Flags& flags, Options& options) {
    flags.add_count("--index-dim", options.index_dim, "Dimension of the indexed vectors", 1,
                    max_dim);
    flags.add_choice("--rescore", options.rescore, {"int8", "int4", "int2"}, parse_rescore,
                     "Precision of the rescore vectors");
    flags.add_choice("--originals", options.originals, {"fp32", "fp16", "none"}, parse_originals,
                     "Precision of the stored original vectors");
    flags.add_count("--degree", options.degree, "Maximum graph links per row", min_degree,
                    max_degree);
  }

  void add_column_flag(const Flags& flags, const char* name, ColumnRole role, const char* help) {
    flags.add_parsed(name, "NAME", "", help, [this, role](const std::string& text) {
      arguments_.input.role_column_names.at(role) = text;
      return true;
    });
  }

  /// Adds the flags that apply to every file of vectors, and returns their help group.
  Flags add_input_flags(const Flags& subcommand) {
    Flags flags = subcommand.with_group("Reading files");
    InputOptions& input = arguments_.input;
    flags.add_choice("--format", input.format, format_names,
                     "By default, inferred from the extension; jsonl for -");
    add_column_flag(flags, "--vector-column", vector_role,
                    "The vector's column or key, or the prefix of v0, v1...");
    flags.add_list("--columns", input.columns, "The column names of a table without a header");
    flags.add_choice("--quantized", input.quantized, quantized_names,
                     "The precision, as named by sentence-transformers");
    flags.add_text("--ranges", input.ranges_file, "FILE",
                   "For int8 and uint8: a (2, dim) .npy file");
    flags.add_count("--bits", input.dim, "Dimension of binary vectors, if not a multiple of 8", 1,
                    max_dim);
    return flags;
  }

  CLI::Option* add_query_flags(const Flags& flags, const char* help) {
    add_input_flags(flags);
    return flags.add_text("--queries", arguments_.queries, "FILE", help);
  }

  void add_k_flag(const Flags& flags) {
    flags.add_count("-k", arguments_.search.k, "Hits for each query (default 10)")
        ->each([this](const std::string&) { arguments_.has_k = true; });
  }

  void add_threads_flag(const Flags& flags) {
    flags.add_count("--threads", arguments_.open.threads, "Thread count (default: one per core)", 1,
                    1024);
  }

  /// Adds and returns the flags that trade search speed for recall.
  std::vector<CLI::Option*> add_recall_flags(const Flags& flags) {
    SearchOptions& options = arguments_.search;
    return {flags.add_fraction("--recall", options.recall, "Target recall (default 0.98)"),
            flags.add_count("--ef", options.ef, "Graph search beam width; overrides --recall"),
            flags.add_flag("--exact", options.exact, "Use exact search"),
            flags.add_flag("--scan", options.scan, "Scan the 1-bit codes instead of the graph"),
            flags.add_size("--rescore-memory", arguments_.open.rescore_memory_bytes,
                           "Cache size for the rescore vectors")};
  }

  static CLI::Option* add_reduce_flag(const Flags& flags, Reduce& reduce) {
    return flags.add_choice("--reduce", reduce, {"pca", "truncate"}, parse_reduce,
                            "Dimensionality reduction method (default pca)");
  }

  Arguments arguments_;
};

}  // namespace bitsieve::cli
