#include <doctest/doctest.h>

#include "engine/store/log_files.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("wal::Reader treats a bad record as corruption if synced, and as a torn tail otherwise") {
  const TemporaryDirectory directory;
  const FileHeader header{FileKind::log, 7, 1};
  const Path path = directory / "log";
  auto log = create_log_writer(get_system_file_system().open(path, Access::create), header, 1);
  log.append(to_bytes(std::string("first")));
  const auto synced_extents = log.commit(to_bytes(std::string("second")), "a test");
  log.append(to_bytes(std::string("abandoned")));
  log.abort();
  const auto unsynced_extents = log.commit(to_bytes(std::string("third")), nullptr);
  log.commit(to_bytes(std::string("fourth")), nullptr);
  const std::string original_bytes = read_file(path);

  const auto read_with_flipped_bit = [&](std::size_t offset) {
    std::string bytes = original_bytes;
    bytes[offset] ^= 1;
    write_file(path, bytes);
    const auto file = get_system_file_system().open(path, Access::read);
    wal::Reader reader = open_log_reader(*file, header);
    std::string text;
    while (const auto records = reader.read_next()) {
      for (const auto& record : *records) text += bytes.substr(record.offset, record.size) + " ";
    }
    return text;
  };
  CHECK(read_with_flipped_bit(wal::watermark_offset) == "first second third fourth ");
  CHECK(read_with_flipped_bit(unsynced_extents[0].offset) == "first second ");
  CHECK(capture_error_text([&] {
          read_with_flipped_bit(synced_extents[0].offset);
        }).starts_with("corruption: "));
}

}  // namespace
}  // namespace bitsieve::test
