#include "engine/evaluation/ground_truth_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <memory>
#include <unordered_map>

#include "engine/base/checksum.hpp"
#include "engine/io/descriptor.hpp"
#include "engine/query/query_progress.hpp"

// A file consists of a checksum of the remaining bytes, seeded with the key, and an array of
// StoredHit in which each query's hits are best first.
namespace bitsieve {
namespace {

namespace fs = std::filesystem;

struct StoredHit {
  std::uint64_t query_index;
  double score;
  RowVersion version;
};

struct StreamCloser {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};

fs::path get_ground_truth_path(const fs::path& directory, std::uint64_t key) {
  return directory / std::format("scores-{:016x}", key);
}

/// Returns 0, or the `errno` of the failure. Closes `descriptor`.
int write_and_close(int descriptor, Bytes bytes) {
  int error = 0;
  while (!bytes.empty() && error == 0) {
    if (const auto count = ::write(descriptor, bytes.data(), bytes.size()); count >= 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  return ::close(descriptor) != 0 && error == 0 ? errno : error;
}

/// `mkostemp` sets mode 0600 as it creates the file, which a stream cannot do.
void write_private_file(const fs::path& path, Bytes bytes) {
  const StandardDescriptorGuard guard;
  std::string temporary_path = path.string() + ".XXXXXX";
  const int descriptor = ::mkostemp(temporary_path.data(), O_CLOEXEC);
  int error = descriptor < 0 ? errno : write_and_close(descriptor, bytes);
  if (error == 0 && std::rename(temporary_path.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return;
  if (descriptor >= 0) std::remove(temporary_path.c_str());
  throw_error(ErrorCode::io_error, "cannot write the truth_cache file {}: {}", path.string(),
              std::generic_category().message(error));
}

/// Returns no bytes if the file cannot be read.
std::vector<std::byte> read_whole_file(const fs::path& path) {
  std::error_code error;
  const auto size = fs::file_size(path, error);
  if (error) return {};
  const StandardDescriptorGuard guard;
  const std::unique_ptr<std::FILE, StreamCloser> stream(std::fopen(path.c_str(), "rbe"));
  if (!stream) return {};
  std::vector<std::byte> bytes(size);
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stream.get()));
  return bytes;
}

}  // namespace

void save_ground_truth(const GroundTruth& ground_truth, const RowTable& rows, std::uint64_t key,
                       const fs::path& directory) {
  ByteWriter body;
  PollCounter counter;
  for (std::size_t query_index = 0; query_index < ground_truth.size(); ++query_index) {
    for (const Hit& hit : ground_truth[query_index]) {
      counter.tick();
      body.write_value(StoredHit{query_index, hit.score, rows.get_version(rows.find(hit.id))});
    }
  }
  ByteWriter file;
  file.write_value<std::uint64_t>(compute_checksum(body.get_bytes(), key));
  file.write_bytes(body.get_bytes());

  std::error_code ignored_error;  // Writing the file reports a directory that is still missing.
  if (fs::create_directories(directory, ignored_error)) {
    fs::permissions(directory, fs::perms::owner_all, ignored_error);
  }
  write_private_file(get_ground_truth_path(directory, key), file.get_bytes());
}

std::optional<GroundTruth> load_ground_truth(const RowTable& rows, std::size_t query_count,
                                             std::uint64_t key, const fs::path& directory) {
  const fs::path path = get_ground_truth_path(directory, key);
  const std::vector<std::byte> bytes = read_whole_file(path);
  if (bytes.size() % sizeof(StoredHit) != sizeof(std::uint64_t)) return std::nullopt;
  ByteReader reader(bytes, path);
  if (const auto checksum = reader.read_value<std::uint64_t>();
      checksum != compute_checksum(reader.get_remaining_bytes(), key))
    return std::nullopt;
  const auto stored_hits = view_as<StoredHit>(reader.get_remaining_bytes());

  std::unordered_map<RowVersion, Location> location_by_version;
  for (const StoredHit& hit : stored_hits)
    location_by_version.emplace(hit.version, invalid_location);
  bool is_ambiguous = false;
  PollCounter counter;
  rows.for_each_row([&](Location location) {
    counter.tick();
    const auto entry = location_by_version.find(rows.get_version(location));
    if (entry == location_by_version.end()) return;
    is_ambiguous |= std::exchange(entry->second, location) != invalid_location;
  });
  if (is_ambiguous) return std::nullopt;

  GroundTruth ground_truth(query_count);
  for (const StoredHit& hit : stored_hits) {
    counter.tick();
    const Location location = location_by_version.at(hit.version);
    if (location == invalid_location || hit.query_index >= query_count) return std::nullopt;
    ground_truth[hit.query_index].push_back({rows.read_id(location), hit.score});
  }
  return ground_truth;
}

}  // namespace bitsieve
