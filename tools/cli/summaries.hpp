#pragma once

#include "bitsieve/database.hpp"
#include "output.hpp"

namespace bitsieve::cli {

/// These print a human-readable report to standard output.
void print_summary(const Evaluation& evaluation);
void print_summary(const Sweep& sweep);
void print_summary(const RebuildReport& report);
void print_summary(const Footprint& footprint);

/// Prints `report` as JSON if `json` is true, and otherwise as a summary.
template <typename Report>
void print_result(const Report& report, bool json) {
  json ? print_report(to_json(report), true) : print_summary(report);
}

}  // namespace bitsieve::cli
