#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/store/database_directory.hpp"

/// Random bytes never pass a checksum. A fuzzer's input is therefore a list of edits to the parts
/// of a valid database file, which is then rewritten with matching checksums.
namespace bitsieve::test {

using Parts = std::vector<std::string>;

/// Splits the file `name` into parts, calls `edit` on them, and rewrites the file from the result.
using Rewrite = void (*)(const DatabaseDirectory& directory, FileName name,
                         const std::function<void(Parts&)>& edit);

void rewrite_sections(const DatabaseDirectory& directory, FileName name,
                      const std::function<void(Parts&)>& edit);

/// Edits one file of the given `kinds`, then reads and writes the database. Any `Error` is
/// acceptable; a signal, a hang or an excessive allocation is a failure. It edits a copy of the
/// database in `seed_directory` or, if that is empty, of one in the current format.
int fuzz_file(std::span<const std::uint8_t> input, std::initializer_list<FileKind> kinds,
              Rewrite rewrite, const Path& seed_directory = {});

}  // namespace bitsieve::test
