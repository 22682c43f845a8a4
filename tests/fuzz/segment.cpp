#include "engine/store/lmdb_file.hpp"
#include "tests/fuzz/harness.hpp"

namespace bitsieve::test {
namespace {

void rewrite_segment(const DatabaseDirectory& directory, FileName name,
                     const std::function<void(Parts&)>& edit) {
  std::vector<SegmentSection> sections;
  Parts labels_and_values;
  {
    const LmdbFile file(directory, name);
    for (int number = 1; number <= static_cast<int>(SegmentSection::summary); ++number) {
      for (const auto& value : file.get_values(static_cast<SegmentSection>(number))) {
        sections.push_back(static_cast<SegmentSection>(number));
        labels_and_values.emplace_back(to_text_view(value.get_label()));
        labels_and_values.emplace_back(to_text_view(file.read(value)));
      }
    }
  }
  edit(labels_and_values);
  LmdbWriter writer(directory, name);
  for (std::size_t i = 0; i < sections.size(); ++i) {
    writer.append(sections[i],
                  to_bytes(labels_and_values[2 * i].substr(0, LmdbWriter::max_label_bytes)),
                  to_bytes(labels_and_values[2 * i + 1]));
  }
  writer.finish();
}

}  // namespace
}  // namespace bitsieve::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return bitsieve::test::fuzz_file({data, size}, {bitsieve::FileKind::segment},
                                   bitsieve::test::rewrite_segment);
}
