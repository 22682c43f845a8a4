#include "engine/store/manifest.hpp"

namespace bitsieve {

void Manifest::SegmentEntry::apply_deletions(std::span<Block> blocks, const Path& file) const {
  for (const DeletionMask& mask : deletion_masks) {
    if (mask.ordinal >= blocks.size())
      throw_corruption(file, "block {}, which the manifest lists, is missing", mask.ordinal);
    blocks[mask.ordinal].live_mask &= mask.live_mask;
  }
}

Manifest Manifest::make_initial(const Settings& settings) {
  const std::uint64_t epoch_base = settings.epoch << epoch_shift;
  return {.generation = epoch_base, .settings = settings, .first_log = epoch_base + 1};
}

std::vector<FileName> Manifest::list_files() const {
  std::vector<FileName> names;
  if (settings.uses_pca()) names.push_back(get_projection_name());
  if (codebook != 0) names.push_back({FileKind::codebook, codebook});
  if (upper_layers != 0) names.push_back({FileKind::layers, upper_layers});
  if (queries != 0) names.push_back({FileKind::queries, queries});
  for (const GraphEntry& entry : graph) names.push_back({FileKind::graph, entry.number});
  for (const SegmentEntry& entry : segments) names.push_back({FileKind::segment, entry.number});
  return names;
}

ByteWriter Manifest::encode() const {
  ByteWriter out;
  out.write_value(generation);
  settings.save(out);
  counters.save(out);
  out.write_value(first_log);
  out.write_value(codebook);
  out.write_value(upper_layers);
  out.write_value(queries);
  out.write_array(graph);
  out.write_array(calibration);
  out.write_value<std::uint64_t>(segments.size());
  for (const SegmentEntry& entry : segments) {
    out.write_value(entry.number);
    out.write_array(entry.deletion_masks);
  }
  write_token_changes(compute_token_changes({}, resume_tokens), out);
  return out;
}

Manifest Manifest::decode(ByteReader in, std::uint32_t version) {
  Manifest manifest;
  manifest.generation = in.read_value<std::uint64_t>();
  manifest.settings = Settings::load(in);
  manifest.counters = CommitCounters::load(in);
  manifest.first_log = in.read_value<std::uint64_t>();
  // A writer deletes the files of other epochs, so a wrong epoch would lose data.
  in.require(manifest.generation >> epoch_shift == manifest.settings.epoch &&
                 manifest.first_log >> epoch_shift == manifest.settings.epoch,
             "its file numbers belong to another epoch");
  manifest.codebook = in.read_value<std::uint64_t>();
  manifest.upper_layers = in.read_value<std::uint64_t>();
  manifest.queries = in.read_value<std::uint64_t>();
  manifest.graph = in.read_array<GraphEntry>();
  manifest.calibration = in.read_array<std::byte>();
  for (auto count = in.read_value<std::uint64_t>(); count > 0; --count) {
    manifest.segments.push_back({in.read_value<std::uint64_t>(), in.read_array<DeletionMask>()});
  }
  if (version >= 2) apply_token_changes(read_token_changes(in), manifest.resume_tokens);
  return manifest;
}

Manifest Manifest::read(const DatabaseDirectory& directory) {
  const auto file = directory.open_manifest();
  const FileHeader header = FileHeader::read(*file);
  if (header.kind != FileKind::manifest)
    throw_corruption(file->get_path(), "its header is not that of a manifest");
  const SectionFile sections(*file);
  Manifest manifest =
      decode(sections.open_section_reader(0), FileHeader::read_format_version(*file));
  if (manifest.generation != header.number)
    throw_corruption(file->get_path(), "its generation is {}, but its header has {}",
                     manifest.generation, header.number);
  return manifest;
}

std::uint64_t Manifest::read_generation(const DatabaseDirectory& directory) {
  return FileHeader::read(*directory.open_manifest()).number;
}

void Manifest::stage(const DatabaseDirectory& directory) const {
  directory.write_single_section({FileKind::manifest, generation}, encode().get_bytes());
  directory.sync("the names of new files");
}

void Manifest::commit(const DatabaseDirectory& directory) const {
  directory.get_handle().rename(FileName{FileKind::manifest, generation}.to_string(),
                                directory.get_manifest_name());
  directory.sync("a new manifest");
}

}  // namespace bitsieve
