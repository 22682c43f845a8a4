#include <doctest/doctest.h>

#include "engine/store/database_directory.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("DatabaseDirectory::get_file_size throws io_error if stat fails") {
  const TemporaryDirectory parent;
  const FileName name{FileKind::log, 2};
  const DatabaseDirectory directory(get_system_file_system(), parent.get_path());
  CHECK(directory.get_file_size(name) == 0);
  std::filesystem::create_symlink(name.to_string(),
                                  directory.get_file_path(name));  // Resolves to ELOOP.
  CHECK(capture_error_text([&] {
          directory.get_file_size(name);
        }).starts_with("io_error: cannot stat"));
}

}  // namespace
}  // namespace bitsieve::test
