#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace bitsieve::cli {

/// An output file that is written under a temporary name and renamed by `commit`. Standard output
/// ("-"), a pipe, a device or a symbolic link is written directly.
class OutputFile {
 public:
  /// The file grants no more access than the directory `database`, its manifest, and the file that
  /// it replaces. Without `database`, only its owner has access.
  explicit OutputFile(std::filesystem::path path, const std::filesystem::path& database = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  /// Removes the temporary file. Without a `commit`, an existing file at `path` is unchanged.
  ~OutputFile();

  void write(std::string_view bytes);
  /// Overwrites the start of the file with `bytes`. Returns false for a file that is written
  /// directly.
  bool rewrite_start(std::string_view bytes);
  void commit();

 private:
  using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  void open_temporary_file(const std::filesystem::path& database);
  void open_directly(const std::filesystem::path& database);
  /// Takes ownership of `descriptor`, the result of a call to `open`.
  void attach_stream(int descriptor);

  std::filesystem::path path_;
  std::filesystem::path temporary_path_;
  /// Null for standard output.
  Stream file_{nullptr, std::fclose};
};

}  // namespace bitsieve::cli
