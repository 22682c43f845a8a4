#include <array>

#include "tests/fuzz/harness.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace bitsieve;
  // The first byte selects the database: the current format, which has partitions, or format 1
  // without or with a delta file. The last is slow, and so is rare.
  static const std::array<Path, 8> seed_directories{
      "", BITSIEVE_FORMAT_1_DIRECTORY, "", BITSIEVE_LARGE_GRAPH_DIRECTORY,
      "", BITSIEVE_FORMAT_1_DIRECTORY, "", ""};
  if (size == 0) return 0;
  return test::fuzz_file({data + 1, size - 1},
                         {FileKind::graph, FileKind::layers, FileKind::codebook, FileKind::queries},
                         test::rewrite_sections,
                         seed_directories[data[0] % seed_directories.size()]);
}
