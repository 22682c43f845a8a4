#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "cell_types.hpp"

namespace bitsieve::cli {

struct InferredType {
  CellType type = CellType::unknown;
  /// A note about the cell at `line`. It is empty unless the user may expect another type.
  std::string note{};
  std::size_t line = 0;
};

/// Infers the type of a CSV column from a sample of its cells.
class ColumnProfile {
 public:
  /// `quotes_mark_text` means that a quoted cell is text. It is false if the file quotes every
  /// value.
  ColumnProfile(char separator, bool quotes_mark_text)
      : separator_(separator), quotes_mark_text_(quotes_mark_text) {}

  /// `cell` must not be blank.
  void add_cell(std::string_view cell, bool is_quoted, std::size_t line);

  InferredType infer_type(std::string_view column_name) const;

 private:
  struct Example {
    std::string excerpt;
    std::size_t line;
  };

  char separator_;
  bool quotes_mark_text_;

  /// The type that fits the text of every cell, whatever its quotes.
  CellType lexical_type_ = CellType::unknown;
  std::size_t cell_count_ = 0;
  std::size_t numeric_cell_count_ = 0;
  /// The count of timestamps whose stored form differs from their text.
  std::size_t unnormalized_timestamp_count_ = 0;
  std::set<std::size_t> fraction_digit_counts_;
  std::set<char> boolean_letters_;
  bool has_boolean_word_ = false;

  /// The first cell that makes the column text, that is quoted, that `loses_digits`, and that
  /// `is_boolean_letter`, respectively.
  std::optional<Example> text_cell_;
  std::optional<Example> quoted_cell_;
  std::optional<Example> lossy_cell_;
  std::optional<Example> letter_cell_;
};

}  // namespace bitsieve::cli
