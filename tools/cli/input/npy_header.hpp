#pragma once

#include <string>
#include <vector>

#include "source.hpp"

namespace bitsieve::cli {

struct NpyHeader {
  /// The NumPy type string, such as "<f4".
  std::string type;
  /// 'f', 'i', 'u', or 'U' for UTF-32 text.
  char kind = 0;
  std::size_t item_bytes = 0;
  bool is_big_endian = false;
  bool is_fortran_order = false;
  std::vector<std::size_t> shape;

  /// Reads the header, and leaves `source` at the first array item.
  static NpyHeader read(Source& source);

  std::string format_shape() const;
};

}  // namespace bitsieve::cli
