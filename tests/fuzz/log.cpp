#include "engine/store/log_files.hpp"
#include "tests/fuzz/harness.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

void rewrite_log(const DatabaseDirectory& directory, FileName name,
                 const std::function<void(Parts&)>& edit) {
  const std::string bytes = read_file(directory.get_file_path(name));
  const auto file = directory.open(name);
  wal::Reader reader = open_log_reader(*file, directory.make_header(name));
  Parts records;
  std::vector<bool> is_last;
  while (const auto extents = reader.read_next()) {
    for (const wal::Extent& extent : *extents) {
      records.push_back(bytes.substr(extent.offset, extent.size));
      is_last.push_back(&extent == &extents->back());
    }
  }
  edit(records);
  auto log =
      create_log_writer(directory.open(name, Access::create), directory.make_header(name), 1);
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (is_last[i]) {
      log.commit(to_bytes(records[i]), nullptr);
    } else {
      log.append(to_bytes(records[i]));
    }
  }
}

}  // namespace
}  // namespace bitsieve::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return bitsieve::test::fuzz_file({data, size}, {bitsieve::FileKind::log},
                                   bitsieve::test::rewrite_log);
}
