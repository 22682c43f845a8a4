// Parses the fuzzer's bytes as an input file. The first byte selects the format. A reader may throw
// `Error`; otherwise it must return complete rows whose metadata is a JSON object.

#include "tools/cli/input/input.hpp"

#include <simdjson.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <format>

#include "tools/cli/input/annotations.hpp"

namespace bitsieve::cli {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

/// An in-memory file, which symbolic links expose under any extension.
class MemoryFile {
 public:
  MemoryFile() { require(::mkdtemp(directory_.data()) != nullptr); }
  ~MemoryFile() { std::filesystem::remove_all(directory_); }

  std::filesystem::path write_content(std::span<const std::uint8_t> bytes,
                                      const char* extension) const {
    require(::ftruncate(descriptor_, 0) == 0);
    require(::pwrite(descriptor_, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
    std::filesystem::path path = std::format("{}/rows.{}", directory_, extension);
    if (!is_symlink(path))
      std::filesystem::create_symlink(std::format("/proc/self/fd/{}", descriptor_), path);
    return path;
  }

 private:
  int descriptor_ = ::memfd_create("fuzz-input", 0);
  std::string directory_ = std::filesystem::temp_directory_path() / "fuzz-input-XXXXXX";
};

void read_rows(const std::filesystem::path& path, const InputOptions& options) {
  const Rows rows = Input(path, options, std::nullopt).read();
  require(rows.ids.empty() || rows.ids.size() == rows.size());
  require(rows.size() == 0 ? rows.vectors.empty() : rows.vectors.size() % rows.size() == 0);
  require(rows.vectors.size() >= rows.size() && rows.vectors.size() <= rows.size() * max_dim);
  simdjson::dom::parser parser;
  // Metadata nests its fields one level deeper than the readers' own limit.
  require(parser.allocate(0, simdjson::DEFAULT_MAX_DEPTH + 2) == simdjson::SUCCESS);
  for (const auto& metadata : rows.metadata)
    require(!metadata || parser.parse(*metadata).is_object());
}

void read_list(const std::filesystem::path& path, ColumnRole role) {
  const auto reader = RowReader::open(path, {.required_role = role});
  for (InputRow row; reader->read_row(row);) require(role != id_role || row.id);
}

void read_input(std::uint8_t selector, std::span<const std::uint8_t> bytes) {
  static const MemoryFile memory_file;
  const auto write_file = [&](const char* extension) {
    return memory_file.write_content(bytes, extension);
  };
  switch (selector % 16) {
    case 'a' % 16:
      return read_rows(write_file("jsonl"), {});
    case 'b' % 16:
      return read_rows(write_file("csv"), {});
    case 'c' % 16:
      return read_rows(write_file("tsv"), {});
    case 'd' % 16:
      return read_rows(write_file("tsv"),
                       {.format = Format::postgres, .columns = {"id", "vector", "n"}});
    case 'e' % 16:
      return read_rows(write_file("npy"), {.quantized = Quantized::none});
    case 'f' % 16:
      return read_rows(write_file("npy"), {.quantized = Quantized::ubinary});
    case 'g' % 16:
      return read_rows(write_file("fvecs"), {});
    case 'h' % 16:
      return read_rows(write_file("fbin"), {});
    case 'i' % 16:
      return read_rows(write_file("hnsw"), {});
    case 'j' % 16:
      return read_list(write_file("npy"), id_role);
    case 'k' % 16:
      return read_list(write_file("txt"), id_role);
    case 'l' % 16:
      return read_list(write_file("csv"), metadata_role);
    default:
      const Rows queries{
          .ids = {}, .vectors = {}, .documents = {}, .metadata = {}, .row_numbers = {0, 1}};
      require(read_judgements(write_file("txt"), queries, IdKind::integer).size() == 2);
  }
}

}  // namespace
}  // namespace bitsieve::cli

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    if (size > 0) bitsieve::cli::read_input(data[0], {data + 1, size - 1});
  } catch (const bitsieve::Error&) {
    // Rejecting the input is a correct outcome.
  }
  return 0;
}
