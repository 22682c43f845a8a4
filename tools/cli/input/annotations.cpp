#include "annotations.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <map>
#include <utility>

#include "csv_parser.hpp"

namespace bitsieve::cli {
namespace {

class JudgementTable {
 public:
  JudgementTable(const Rows& queries, IdKind id_kind)
      : judgements_by_query_(queries.size()),
        id_kind_(id_kind),
        has_query_ids_(!queries.ids.empty()) {
    for (std::size_t i = 0; i < queries.size(); ++i) {
      const Id id = has_query_ids_ ? queries.ids[i] : Id(static_cast<std::int64_t>(i));
      query_indexes_.emplace(std::get<std::string>(convert_id(id, IdKind::string)), i);
    }
  }

  void add_record(const CsvRecord& record) {
    std::vector<std::string_view> fields = record.get_fields();
    std::erase(fields, "");
    const bool is_first = !std::exchange(has_read_record_, true);
    // TREC's second field is unused, and a line without a gain has the gain 1.
    if (fields.size() == 4) fields.erase(fields.begin() + 1);
    if (fields.size() == 2) fields.emplace_back("1");
    if (fields.size() != 3) throw RowError("the line must have a query, an id and a gain");
    const auto [first, last] = query_indexes_.equal_range(std::string(fields[0]));
    if (first == last) {
      // Published judgements often cover more queries than the query file has.
      if (has_query_ids_ || (is_first && !parse_integer(fields[0]))) return;
      throw RowError("the queries have no ids, so they are numbered from 0 to {}, got {}",
                     judgements_by_query_.size() - 1, quote_excerpt(fields[0]));
    }
    const auto gain = parse_number(fields[2]);
    if (!gain || !std::isfinite(*gain))
      throw RowError("the gain {} is not a number", quote_excerpt(fields[2]));
    if (id_kind_ == IdKind::integer && !parse_integer(fields[1])) {
      throw RowError("the database has integer ids, got {}", quote_excerpt(fields[1]));
    }
    // TREC gives spam a negative grade.
    for (auto query = first; query != last; ++query)
      judgements_by_query_[query->second][parse_id(fields[1], id_kind_)] = std::max(*gain, 0.0);
  }

  std::vector<Judgements> take_judgements() { return std::move(judgements_by_query_); }

 private:
  std::vector<Judgements> judgements_by_query_;
  std::multimap<std::string, std::size_t> query_indexes_;
  IdKind id_kind_;
  bool has_query_ids_;
  bool has_read_record_ = false;
};

char detect_separator(std::string_view sample) {
  sample = trim_whitespace(sample);
  const std::string_view line = sample.substr(0, sample.find('\n'));
  for (const char separator : {'\t', ',', ';'}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ' ';
}

}  // namespace

std::vector<Judgements> read_judgements(const std::filesystem::path& path, const Rows& queries,
                                        IdKind id_kind) {
  Source source(path);
  source.skip_byte_order_mark();
  CsvParser parser(
      {.separator = detect_separator(source.peek(CsvParser::chunk_bytes)), .is_padded = true});
  JudgementTable table(queries, id_kind);
  const auto throw_row_error = [&](std::size_t line, std::string_view reason) {
    throw Error(ErrorCode::invalid_argument,
                std::format("{}, line {}: {}", source.get_name(), line, reason));
  };
  for (bool is_at_end = false; !is_at_end; parser.get_records().clear()) {
    const std::string_view chunk = source.take(CsvParser::chunk_bytes);
    is_at_end = chunk.empty();
    is_at_end ? parser.finish() : parser.feed(chunk);
    for (const CsvRecord& record : parser.get_records()) {
      try {
        table.add_record(record);
      } catch (const RowError& error) {
        throw_row_error(record.get_line_number(), error.what());
      }
    }
    if (!parser.get_error().empty()) throw_row_error(parser.get_line_number(), parser.get_error());
  }
  std::vector<Judgements> judgements = table.take_judgements();
  if (std::all_of(judgements.begin(), judgements.end(), std::mem_fn(&Judgements::empty))) {
    source.throw_file_error("has no judgement for any of the queries");
  }
  return judgements;
}

std::vector<std::string> read_labels(const std::filesystem::path& path, std::size_t query_count) {
  const auto reader = RowReader::open(path, {.required_role = document_role});
  std::vector<std::string> labels;
  for (InputRow row; reader->read_row(row);)
    labels.emplace_back(trim_whitespace(row.document.value_or("")));
  while (labels.size() > query_count && labels.back().empty()) labels.pop_back();
  if (labels.size() != query_count) {
    reader->get_source().throw_file_error(
        std::format("has {} labels, but there are {} queries", labels.size(), query_count));
  }
  return labels;
}

std::vector<float> read_weights(const std::filesystem::path& path) {
  const auto reader =
      RowReader::open(path, {.format = Format::lines, .required_role = document_role});
  std::vector<float> weights;
  for (InputRow row; reader->read_row(row);) {
    const std::string text(trim_whitespace(row.document.value_or("")));
    if (const auto weight = parse_number(text)) {
      weights.push_back(static_cast<float>(*weight));
    } else if (!text.empty()) {
      reader->throw_row_error(row.number, quote_excerpt(text) + " is not a number");
    }
  }
  return weights;
}

}  // namespace bitsieve::cli
