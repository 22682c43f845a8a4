#include "tests/fuzz/harness.hpp"

#include <fuzzer/FuzzedDataProvider.h>

#include "engine/api/handle.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {
namespace {

constexpr std::size_t dim = 4;

/// Returns the files of a database that has every file kind and every log record kind.
std::map<std::string, std::string> create_seed_database(const Path& path) {
  Database db = Database::open(path, {.dim = dim, .metric = Metric::dot, .threads = 1});
  const auto add_batch = [&](std::size_t first, std::size_t count) {
    Vectors vectors = make_gaussian_vectors(count, dim, first);
    for (float& value : vectors.values) value += static_cast<float>(first % 7) * 20;
    Batch batch{{}, vectors.values, {count, "text"}, {count, R"({"a":[1],"b":"c"})"}};
    for (std::size_t row = first; row < first + count; ++row)
      batch.ids.emplace_back(std::to_string(row));
    db.upsert(batch);
  };
  add_batch(0, 500);
  db.remove(std::vector<Id>{"3"});
  db.compact();
  add_batch(495, 10);
  db.tune(make_gaussian_vectors(20, dim, 1).values);
  // A small change in a new session is saved as a delta file.
  db.close();
  db = Database::open(path, {.threads = 1});
  add_batch(504, 1);
  db.checkpoint();
  add_batch(501, 40);
  // The engine does not calibrate so few rows, and more would slow each run, so this adds a
  // calibration.
  Manifest manifest = Manifest::read({get_system_file_system(), path});
  ByteWriter curves;
  Calibration{500, 500, {{1, {{4, 0.5F, 0, 9}, {8, 1, 0, 20}}}, {100, {{100, 1, 0, 90}}}}}.save(
      curves);
  manifest.calibration.assign(curves.get_bytes().begin(), curves.get_bytes().end());
  const DatabaseDirectory directory(get_system_file_system(), path, manifest.settings.database_id);
  manifest.stage(directory);
  manifest.commit(directory);
  BITSIEVE_CHECK(manifest.graph.size() == 2);
  const Recovery recovery(directory, GraphMemory::copied);
  BITSIEVE_CHECK(recovery.get_snapshot().vector_index.graph->partitions.levels.at(0).size() > 1);
  return read_directory(path);
}

void apply_edits(FuzzedDataProvider& input, Parts& parts) {
  while (input.remaining_bytes() > 0) {
    std::string& part = parts[input.ConsumeIntegralInRange<std::size_t>(0, parts.size() - 1)];
    // Counts and lengths are stored near the start or the end of a part, so edits favor those
    // offsets.
    const std::size_t max_distance =
        input.ConsumeBool() ? part.size() : std::min<std::size_t>(part.size(), 255);
    const auto distance = input.ConsumeIntegralInRange<std::size_t>(0, max_distance);
    const std::size_t offset = input.ConsumeBool() ? part.size() - distance : distance;
    const auto action = input.ConsumeIntegralInRange(0, 15);
    const std::string bytes = input.ConsumeBytesAsString(1 + action % 8);
    if (action == 15) {
      part.resize(offset);
    } else {
      part.replace(offset, action == 14 ? 0 : bytes.size(), bytes);
    }
  }
}

void exercise_database(const Path& path, bool readonly) {
  const OpenOptions options{.readonly = readonly, .durability = Durability::process, .threads = 1};
  Database db(
      std::make_unique<Handle>(path, options, Environment{.has_background_threads = false}));
  const std::vector<float> query(db.dim(), 1);
  for (const SearchOptions& search :
       {SearchOptions{},
        {.where = R"({"a":{"$contains":1},"b":{"$gt":""}})", .ef = 50},
        {.exact = true}}) {
    capture_error_text([&] { db.search(query, search).document(0); });
  }
  capture_error_text([&] { db.search(query, {.ef = 10}); });
  capture_error_text([&] { db.search_batch(std::vector<float>(3 * db.dim(), 1), {.scan = true}); });
  capture_error_text([&] { db.get(std::vector<Id>{"1", "499", "700"}); });
  if (readonly) {
    db.verify();
  } else {
    db.upsert({{db.get_settings().id_kind == IdKind::integer ? Id(2) : Id("2")}, query});
    db.compact();
  }
}

}  // namespace

void rewrite_sections(const DatabaseDirectory& directory, FileName name,
                      const std::function<void(Parts&)>& edit) {
  Parts parts;
  const SectionFile file = directory.open_section_file(name);
  for (std::size_t i = 0; i < file.get_section_count(); ++i)
    parts.emplace_back(to_text_view(file.read_section(i)));
  edit(parts);
  SectionFileWriter writer = directory.create_section_file(name);
  for (const std::string& part : parts) writer.append(to_bytes(part));
  writer.finish();
  directory.open(name, Access::update)
      ->write_at(0, directory.make_header(name).encode(file.get_format_version()));
}

int fuzz_file(std::span<const std::uint8_t> input, std::initializer_list<FileKind> kinds,
              Rewrite rewrite, const Path& seed_directory) {
  static const TemporaryDirectory temporary_directory;
  static const auto files = create_seed_database(temporary_directory / "seed");
  const Path path = temporary_directory / "db";
  write_directory(path, seed_directory.empty() ? files : read_directory(seed_directory));
  const Manifest manifest = Manifest::read({get_system_file_system(), path});
  const DatabaseDirectory directory(get_system_file_system(), path, manifest.settings.database_id);
  const FileName numbered_manifest{FileKind::manifest, manifest.generation};
  std::filesystem::rename(directory.get_manifest_path(),
                          directory.get_file_path(numbered_manifest));
  auto names = directory.list_files();
  std::erase_if(
      names, [&](FileName name) { return std::count(kinds.begin(), kinds.end(), name.kind) == 0; });

  FuzzedDataProvider provider(input.data(), input.size());
  const FileName name = names[provider.ConsumeIntegralInRange<std::size_t>(0, names.size() - 1)];
  const auto mode = provider.ConsumeIntegral<std::uint8_t>();
  if (mode % 8 == 7) {  // Edits the raw file, without updating its checksums.
    Parts whole_file{read_file(directory.get_file_path(name))};
    apply_edits(provider, whole_file);
    write_file(directory.get_file_path(name), whole_file[0]);
  } else {
    rewrite(directory, name, [&](Parts& parts) { apply_edits(provider, parts); });
  }
  std::filesystem::rename(directory.get_file_path(numbered_manifest),
                          directory.get_manifest_path());

  capture_error_text([&] { exercise_database(path, true); });
  if (mode / 8 == 30) capture_error_text([&] { exercise_database(path, false); });
  if (mode / 8 == 31) {
    std::filesystem::remove_all(temporary_directory / "repaired");
    capture_error_text([&] { Database::repair(path, temporary_directory / "repaired"); });
  }
  return 0;
}

}  // namespace bitsieve::test
