#include "column_profile.hpp"

#include <format>

#include "text.hpp"
#include "timestamp.hpp"

namespace bitsieve::cli {

void ColumnProfile::add_cell(std::string_view cell, bool is_quoted, std::size_t line) {
  const auto record_first = [&](std::optional<Example>& example) {
    if (!example) example = Example{quote_excerpt(cell), line};
  };
  ++cell_count_;
  numeric_cell_count_ += resembles_number(cell) ? 1 : 0;
  if (is_missing(cell)) return;
  if (const auto timestamp = normalize_timestamp(trim_whitespace(cell));
      timestamp && timestamp != cell)
    ++unnormalized_timestamp_count_;
  lexical_type_ = widen_cell_type(lexical_type_, cell, separator_);
  if (is_quoted) record_first(quoted_cell_);
  if (lexical_type_ == CellType::text) {
    record_first(text_cell_);
  } else if (lexical_type_ == CellType::boolean && is_boolean_letter(cell)) {
    boolean_letters_.insert(trim_whitespace(cell).front());
    record_first(letter_cell_);
  } else if (lexical_type_ == CellType::boolean) {
    has_boolean_word_ = true;
  } else if (lexical_type_ != CellType::compound && lexical_type_ != CellType::timestamp) {
    fraction_digit_counts_.insert(count_fraction_digits(cell));
    if (loses_digits(cell)) record_first(lossy_cell_);
  }
}

InferredType ColumnProfile::infer_type(std::string_view column_name) const {
  const auto keep_text = [&](const Example& cell, std::string_view reason, std::string_view hint) {
    return InferredType{CellType::text,
                        std::format("{} {}, so column {} is kept as text{}", cell.excerpt, reason,
                                    quote_excerpt(column_name), hint),
                        cell.line};
  };
  const auto keep_converted_type = [&](const Example& cell, std::string_view type_name) {
    return InferredType{lexical_type_,
                        std::format("{} is read as a {}; --text-columns keeps column {} as text",
                                    cell.excerpt, type_name, quote_excerpt(column_name)),
                        cell.line};
  };
  if (lexical_type_ == CellType::unknown) {
    return {cell_count_ > 0 ? CellType::text : CellType::unknown};
  }
  // Add a note, because such text is not in chronological order and equals no `datetime`.
  const bool has_text_quotes = quoted_cell_ && quotes_mark_text_;
  if (2 * unnormalized_timestamp_count_ > cell_count_ && (text_cell_ || has_text_quotes)) {
    return keep_text(text_cell_ ? *text_cell_ : *quoted_cell_,
                     text_cell_ ? "is not a timestamp" : "is quoted",
                     ", and its timestamps are not converted");
  }
  if (text_cell_) {
    // Add a note, because a numeric filter would match no row of the column.
    const bool is_mostly_numeric = 2 * numeric_cell_count_ > cell_count_;
    return is_mostly_numeric ? keep_text(*text_cell_, "is not a plain number", "")
                             : InferredType{CellType::text};
  }
  // CSV requires quotes around a list or dictionary, so they do not indicate text.
  if (lexical_type_ == CellType::compound) return {lexical_type_};
  if (lexical_type_ == CellType::timestamp)
    return {has_text_quotes ? CellType::text : lexical_type_};

  const std::string_view hint = lexical_type_ == CellType::boolean
                                    ? "; --boolean-columns converts it"
                                    : "; --number-columns converts it";
  if (has_text_quotes) return keep_text(*quoted_cell_, "is quoted", hint);
  if (letter_cell_) {
    return boolean_letters_.size() > 1 || has_boolean_word_
               ? keep_converted_type(*letter_cell_, "boolean")
               : keep_text(*letter_cell_, "is the only value in the first rows", hint);
  }
  if (lossy_cell_) {
    // The same count of decimal places in every cell is a number format, as for prices.
    const bool has_fixed_scale =
        fraction_digit_counts_.size() == 1 && !fraction_digit_counts_.contains(0);
    return quoted_cell_ && !has_fixed_scale
               ? keep_text(*lossy_cell_, "would lose digits as a number", hint)
               : keep_converted_type(*lossy_cell_, "number");
  }
  return {lexical_type_};
}

}  // namespace bitsieve::cli
