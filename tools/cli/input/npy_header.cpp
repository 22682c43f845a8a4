#include "npy_header.hpp"

#include <algorithm>
#include <charconv>
#include <format>

#include "binary.hpp"
#include "bitsieve/rows.hpp"

namespace bitsieve::cli {
namespace {

constexpr std::size_t max_header_bytes = 65'536;
constexpr std::int64_t max_string_length = 1 << 20;

std::string_view take_bytes(Source& source, std::size_t count) {
  const std::string_view bytes = source.take(count);
  if (bytes.size() < count) source.throw_file_error("is not a .npy file");
  return bytes;
}

/// Returns the text after `'key':` in `header`, which is a Python dictionary literal.
std::string_view find_header_field(std::string_view header, const std::string& key) {
  const std::size_t start = header.find("'" + key + "'");
  if (start == std::string_view::npos) return {};
  header.remove_prefix(start + key.size() + 2);
  return header.substr(std::min(header.size(), header.find_first_not_of(": '")));
}

void read_type(const Source& source, std::string_view text, NpyHeader& header) {
  header.type = text.substr(0, text.find('\''));
  const std::string code = header.type.substr(std::min<std::size_t>(1, header.type.size()));
  if (code == "O") {
    source.throw_file_error(
        "holds pickled Python objects: save np.stack(vectors), or ids.astype(str)");
  }
  const std::int64_t size = code.empty() ? 0 : parse_integer(code.substr(1)).value_or(0);
  header.kind = code[0];
  header.is_big_endian = header.type.starts_with('>');
  const bool is_number = (header.kind == 'f' || header.kind == 'i' || header.kind == 'u') &&
                         (size == 2 || size == 4 || size == 8 || (size == 1 && header.kind != 'f'));
  const bool is_text =
      header.kind == 'U' && size >= 1 && size <= max_string_length && !header.is_big_endian;
  if (!is_number && !is_text) {
    source.throw_file_error("holds values of type " + quote_excerpt(header.type) +
                            ", not float16, float32, float64, integers or text");
  }
  header.item_bytes = is_text ? 4 * size : size;
}

void read_shape(const Source& source, std::string_view text, NpyHeader& header) {
  text = text.substr(0, text.find(')'));
  for (const char* cursor = text.data(); cursor != text.data() + text.size();) {
    std::size_t size = 0;
    const auto [end, error] = std::from_chars(cursor, text.data() + text.size(), size);
    if (error == std::errc::result_out_of_range)
      source.throw_file_error("declares a shape that exceeds 64 bits");
    if (error == std::errc()) header.shape.push_back(size);
    cursor = error == std::errc() ? end : cursor + 1;
  }
}

}  // namespace

NpyHeader NpyHeader::read(Source& source) {
  const std::string_view start = take_bytes(source, 8);
  if (!start.starts_with("\x93NUMPY")) source.throw_file_error("is not a .npy file");
  const std::size_t size = start[6] == 1 ? load_prefix<std::uint16_t>(take_bytes(source, 2))
                                         : load_prefix<std::uint32_t>(take_bytes(source, 4));
  if (size > max_header_bytes)
    source.throw_file_error(
        std::format("has a header of {} bytes, above the limit of {}", size, max_header_bytes));
  const std::string_view text = take_bytes(source, size);
  NpyHeader header;
  read_type(source, find_header_field(text, "descr"), header);
  read_shape(source, find_header_field(text, "shape"), header);
  header.is_fortran_order = find_header_field(text, "fortran_order").starts_with("True");
  return header;
}

std::string NpyHeader::format_shape() const {
  std::string text;
  for (const std::size_t size : shape) text += std::format("{}{}", text.empty() ? "" : ", ", size);
  return "(" + text + ")";
}

}  // namespace bitsieve::cli
