#include <algorithm>

#include "metadata.hpp"
#include "row_reader.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t id_sample_bytes = 1 << 20;

IdKind infer_id_kind(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (!trim_whitespace(line).empty() && !parse_integer_id(line)) return IdKind::string;
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return IdKind::integer;
}

/// Reads one id or document from each line. An empty line is skipped in a list of ids, and is an
/// empty document in a list of documents.
class LinesReader final : public RowReader {
 public:
  LinesReader(const std::filesystem::path& path, const InputOptions& options)
      : RowReader(path, options, "line"), id_kind_(get_known_id_kind(options)) {
    source_.skip_byte_order_mark();
    if (id_kind_ == IdKind::unset) id_kind_ = infer_id_kind(source_.peek_lines(id_sample_bytes));
  }

 private:
  bool read(InputRow& row) override {
    for (;;) {
      ++row_number_;
      const auto line = source_.take_line();
      if (!line) return false;
      if (!is_utf8(*line)) throw RowError("the text is not valid UTF-8");
      if (options_.required_role == document_role) {
        row.document = *line;
        return true;
      }
      if (!trim_whitespace(*line).empty()) {
        row.id = parse_id(*line, id_kind_);
        return true;
      }
    }
  }

  IdKind id_kind_;
};

}  // namespace

std::unique_ptr<RowReader> open_lines(const std::filesystem::path& path,
                                      const InputOptions& options, Format /*format*/) {
  return std::make_unique<LinesReader>(path, options);
}

}  // namespace bitsieve::cli
