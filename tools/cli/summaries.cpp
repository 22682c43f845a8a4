#include "summaries.hpp"

#include <algorithm>
#include <format>
#include <iostream>

#include "input/text.hpp"
#include "output.hpp"
#include "quantities.hpp"

namespace bitsieve::cli {
namespace {

std::string format_fraction(std::optional<double> fraction) {
  return fraction ? format_decimal(*fraction, 4) : "-";
}

std::string format_latency(double microseconds) {
  return microseconds < 1000 ? format_decimal(microseconds, 0) + " µs"
                             : format_decimal(microseconds / 1000, 2) + " ms";
}

/// Returns the `rebuild` flags for `setting`, which is a `Trial` or a `RebuildReport`.
template <typename Setting>
std::string format_rebuild_flags(const Setting& setting) {
  return std::format("--index-dim {} --rescore {} --originals {}", setting.index_dim,
                     to_string(setting.rescore), to_string(setting.originals));
}

Table build_quality_table(const Evaluation& evaluation) {
  Table table{{"", "queries", std::format("recall@{}", evaluation.k)}};
  const bool has_ndcg = evaluation.overall.ndcg.has_value();
  if (has_ndcg) table[0].insert(table[0].end(), {"NDCG@10", "exact NDCG@10", "kept"});
  const auto add_row = [&](const std::string& name, const Quality& quality) {
    auto& row = table.emplace_back();
    row = {name, format_count(quality.queries), format_fraction(quality.recall)};
    if (!has_ndcg) return;
    row.insert(row.end(),
               {format_fraction(quality.ndcg), format_fraction(quality.exact_ndcg),
                quality.ndcg_kept ? format_decimal(100 * *quality.ndcg_kept, 1) + "%" : "-"});
  };
  add_row("all", evaluation.overall);
  for (const auto& [label, quality] : evaluation.groups) add_row(quote_excerpt(label), quality);
  return table;
}

}  // namespace

void print_summary(const Evaluation& evaluation) {
  print_table(build_quality_table(evaluation));
  std::cout << '\n';
  Table stages{{"stage", "reads per query", "recall after"}};
  for (const auto& [name, stage] : {std::pair{"codes", &StageMeans::codes},
                                    {"rescore", &StageMeans::rescore},
                                    {"originals", &StageMeans::originals}}) {
    stages.push_back({name, format_decimal(evaluation.reads.*stage, 1),
                      format_fraction(evaluation.recall_after.*stage)});
  }
  print_table(stages);
  std::cout << "\np50 " << format_latency(evaluation.p50_us) << ", p95 "
            << format_latency(evaluation.p95_us) << ", p99 " << format_latency(evaluation.p99_us)
            << ", on one thread\n";
}

void print_summary(const Sweep& sweep) {
  std::cout << "Measured on " << format_count(sweep.sample_rows) << " rows. Sizes are for all "
            << format_count(sweep.rows) << ".\n\n";
  Table table{
      {"varying", "index dim", "rescore", "originals", "ef", "recall", "p50", "memory", "disk"}};
  for (const Trial& trial : sweep.trials) {
    table.push_back(
        {trial.axis, std::to_string(trial.index_dim), std::string(to_string(trial.rescore)),
         std::string(to_string(trial.originals)), trial.ef ? std::to_string(*trial.ef) : "-",
         format_fraction(trial.evaluation.overall.recall), format_latency(trial.evaluation.p50_us),
         format_bytes(trial.footprint.memory_bytes), format_bytes(trial.footprint.disk_bytes)});
  }
  print_table(table);
  if (!sweep.cheapest) {
    std::cout << "\nNo setting reaches a recall of " << sweep.target << ".\n";
    return;
  }
  const Trial& min_size_trial = sweep.trials.at(*sweep.cheapest);
  std::cout << "\nThe smallest setting that reaches a recall of " << sweep.target << ":\n  "
            << format_rebuild_flags(min_size_trial);
  if (min_size_trial.index_dim < sweep.dim) std::cout << " --reduce " << to_string(sweep.reduce);
  if (min_size_trial.ef) std::cout << ", searched with --ef " << *min_size_trial.ef;
  std::cout << '\n';
}

void print_summary(const RebuildReport& report) {
  std::cout << (report.dry_run ? "Nothing was changed. A rebuild of " : "Rebuilt ")
            << format_count(report.rows) << " rows with " << format_rebuild_flags(report);
  if (!report.dry_run) std::cout << " in " << format_duration(report.elapsed_s) << '.';
  std::cout << (report.dry_run ? "\nwould take " : "\nThey take ")
            << format_bytes(report.memory_bytes) << " of memory and "
            << format_bytes(report.disk_bytes) << " of disk.\n";
  if (report.kept_graph) std::cout << "The graph is unchanged.\n";
  if (report.resumed_rows > 0) {
    std::cout << "An interrupted run had copied " << format_count(report.resumed_rows)
              << " rows.\n";
  }
  if (!report.evaluation) return;
  Table table{{report.dry_run ? "on a sample" : "", std::format("recall@{}", report.evaluation->k),
               "p50", "p99"}};
  const auto add_row = [&](const char* name, const std::optional<Evaluation>& evaluation_result) {
    if (!evaluation_result) return;
    table.push_back({name, format_fraction(evaluation_result->overall.recall),
                     format_latency(evaluation_result->p50_us),
                     format_latency(evaluation_result->p99_us)});
  };
  add_row("current settings", report.baseline);
  add_row("new settings", report.evaluation);
  std::cout << '\n';
  print_table(table);
}

void print_summary(const Footprint& footprint) {
  Table table{{"tier", "memory", "disk", "reads per query"}};
  for (const auto& [name, tier] : {std::pair{"graph", footprint.graph},
                                   {"rescore", footprint.rescore},
                                   {"originals", footprint.originals},
                                   {"other", footprint.other}}) {
    table.push_back({name, format_bytes(tier.memory_bytes), format_bytes(tier.disk_bytes),
                     format_decimal(tier.reads, 0)});
  }
  const std::size_t row_count = std::max<std::size_t>(footprint.rows, 1);
  table.push_back(
      {"total", format_bytes(footprint.memory_bytes), format_bytes(footprint.disk_bytes)});
  table.push_back({"per row", format_count(footprint.memory_bytes / row_count) + " B",
                   format_count(footprint.disk_bytes / row_count) + " B"});
  print_table(table);
  if (!footprint.fits) return;
  std::cout << '\n'
            << format_count(footprint.rows) << (*footprint.fits ? " rows fit" : " rows do not fit")
            << " in that memory, whose row capacity is "
            << format_count(footprint.most_rows.value_or(0)) << ".\n";
}

}  // namespace bitsieve::cli
