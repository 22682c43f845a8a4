#include "csv_parser.hpp"

#include <algorithm>
#include <utility>

#include "source.hpp"
#include "text.hpp"

namespace bitsieve::cli {
namespace {

constexpr unsigned char lenient_options = CSV_EMPTY_IS_NULL;
constexpr unsigned char strict_options = CSV_EMPTY_IS_NULL | CSV_STRICT | CSV_STRICT_FINI;
constexpr unsigned char invalid_utf8_byte = 0xFF;
constexpr std::size_t buffer_growth_bytes = 32 << 10;
constexpr std::size_t sample_chunk_bytes = 4096;

}  // namespace

std::string_view CsvRecord::operator[](std::size_t column) const {
  if (column >= size()) return {};
  const std::size_t start = column == 0 ? 0 : fields_[column - 1].end;
  return {text_.data() + start, fields_[column].end - start};
}

std::vector<std::string_view> CsvRecord::get_fields() const {
  std::vector<std::string_view> fields;
  for (std::size_t column = 0; column < size(); ++column) fields.push_back((*this)[column]);
  return fields;
}

std::size_t CsvRecord::count_used_fields() const {
  std::size_t field_count = size();
  while (field_count > 0 && trim_whitespace((*this)[field_count - 1]).empty()) --field_count;
  return field_count;
}

CsvParser::CsvParser(CsvDialect dialect, std::size_t lenient_record_count)
    : dialect_(dialect), lenient_record_count_(lenient_record_count) {
  csv_init(&parser_, lenient_record_count > 0 ? lenient_options : strict_options);
  csv_set_delim(&parser_, dialect.separator);
  csv_set_blk_size(&parser_, buffer_growth_bytes);
  // libcsv cannot disable quoting, so the quote is set to a byte that valid text never has.
  if (!dialect.has_quotes) csv_set_quote(&parser_, invalid_utf8_byte);
}

CsvParser::~CsvParser() { csv_free(&parser_); }

void CsvParser::handle_field_end(void* text, std::size_t size, void* self) {
  auto& parser = *static_cast<CsvParser*>(self);
  CsvRecord& record = parser.record_;
  // A record begins inside a chunk only after a carriage return without a line feed.
  if (!std::exchange(parser.is_in_record_, true)) record.line_ = ++parser.line_;
  if (record.size() == max_columns) parser.error_ = "the record has more than 20,000 fields";
  if (!parser.error_.empty()) return;
  const std::size_t skipped_bytes = std::exchange(parser.has_copied_list_, false) ? 1 : 0;
  if (size > 0)
    record.text_.append(static_cast<const char*>(text) + skipped_bytes, size - skipped_bytes);
  record.fields_.push_back(
      {record.text_.size(), text == nullptr, std::exchange(parser.is_field_quoted_, false)});
}

void CsvParser::handle_record_end(int /*terminator*/, void* self) {
  auto& parser = *static_cast<CsvParser*>(self);
  if (!parser.error_.empty()) return;
  CsvRecord record = std::exchange(parser.record_, {});
  parser.record_.fields_.reserve(record.size());
  parser.is_in_record_ = false;
  parser.record_bytes_ = 0;
  if (record.count_used_fields() == 0) return;
  parser.records_.push_back(std::move(record));
  if (parser.lenient_record_count_ == 0) return;
  if (--parser.lenient_record_count_ == 0) csv_set_opts(&parser.parser_, strict_options);
}

void CsvParser::parse(std::string_view text) {
  // libcsv's default, which trims spaces and tabs, avoids a function call for each byte.
  const bool keeps_spaces = !dialect_.is_padded && (text.contains(' ') || text.contains('\t'));
  csv_set_space_func(&parser_, keeps_spaces ? +[](unsigned char) { return 0; } : nullptr);
  while (!text.empty() && error_.empty()) {
    const std::size_t size = std::min(text.find('"'), text.size() - 1) + 1;
    if (csv_parse(&parser_, text.data(), size, handle_field_end, handle_record_end, this) != size) {
      if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
      error_ =
          "a quote is misplaced: a field that contains quotes must be quoted, with each inner "
          "quote doubled";
    }
    is_field_quoted_ = parser_.quoted != 0;
    text.remove_prefix(size);
  }
}

std::string_view CsvParser::parse_bracketed_lists(std::string_view line) {
  while (line.contains('[') && error_.empty()) {
    const std::size_t start = line.find('[');
    parse(line.substr(0, start + 1));
    const std::string_view list = line.substr(start, line.find(']', start) - start);
    line.remove_prefix(start + 1);
    const bool begins_field = parser_.entry_pos == 1 && !has_copied_list_;
    const bool has_no_csv_syntax = list.size() <= line.size() && !list.contains('"') &&
                                   !list.contains('\r') &&
                                   (parser_.quoted != 0 || !list.contains(dialect_.separator));
    if (!begins_field || !has_no_csv_syntax) break;
    record_.text_ += list;
    has_copied_list_ = true;
    line.remove_prefix(list.size() - 1);
  }
  return line;
}

void CsvParser::feed(std::string_view text) {
  while (!text.empty() && error_.empty()) {
    const std::string_view chunk = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(chunk.size());
    if (!is_in_record_ && !trim_whitespace(chunk).empty()) {
      is_in_record_ = true;
      record_.line_ = line_;
    }
    record_bytes_ += chunk.size();
    const std::size_t line = line_;
    if (record_bytes_ > max_line_bytes) {
      error_ = "the record is longer than 512 MiB; a quote may be unclosed";
    } else {
      parse(parse_bracketed_lists(chunk));
    }
    if (chunk.ends_with('\n')) line_ = line + 1;
  }
}

void CsvParser::finish() {
  if (error_.empty() && csv_fini(&parser_, handle_field_end, handle_record_end, this) != 0) {
    error_ = "a quote is never closed";
  }
}

std::vector<CsvRecord> parse_first_records(std::string_view sample, CsvDialect dialect,
                                           std::size_t count) {
  CsvParser parser(dialect, -1);
  auto& records = parser.get_records();
  for (std::size_t offset = 0; offset < sample.size() && records.size() < count;
       offset += sample_chunk_bytes)
    parser.feed(sample.substr(offset, sample_chunk_bytes));
  if (records.size() < count) parser.finish();
  records.resize(std::min(records.size(), count));
  return {std::make_move_iterator(records.begin()), std::make_move_iterator(records.end())};
}

}  // namespace bitsieve::cli
