#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bitsieve/database.hpp"

namespace bitsieve::cli {

std::string format_id(const Id& id);
/// Returns the shortest JSON array that parses to `vector`.
std::string format_vector(std::span<const float> vector);

/// Returns one line of JSON, which `import` reads as the same row.
std::string format_record_line(const Record& record, bool with_vector = true);

std::string format_ids_line(std::span<const Id> ids);
std::string format_hits_line(const Hits& hits);
/// Formats `hits` for display. Text is escaped, so a document cannot emit terminal control
/// sequences.
std::string format_hits_table(const Hits& hits);

/// Prints the JSON text `object` unchanged if `json` is true, and otherwise as one indented "name:
/// value" line for each field.
void print_report(const std::string& object, bool json);

using Table = std::vector<std::vector<std::string>>;
/// Aligns the first column to the left, and the others to the right.
void print_table(const Table& table);

/// Flushes standard output. Throws `io_error` if any write to it failed.
void flush_results();

}  // namespace bitsieve::cli
