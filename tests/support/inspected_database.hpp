#pragma once

#include "engine/api/handle.hpp"
#include "tests/support/data.hpp"

namespace bitsieve::test {

/// A database whose snapshots a test can read. By default it has no background threads.
class InspectedDatabase : public Database {
 public:
  InspectedDatabase(const Path& path, OpenOptions options,
                    const Environment& environment = {.has_background_threads = false})
      : InspectedDatabase(open_handle(path, std::move(options), environment)) {}

  std::shared_ptr<const Snapshot> get_snapshot() const { return handle_->begin_read().snapshot; }
  std::size_t count_nodes() const { return get_snapshot()->vector_index.graph->size(); }
  std::size_t count_ordered_nodes() const {
    return get_snapshot()->vector_index.graph->partitions.get_node_count();
  }

  /// Returns the index of the centroid of the live row `id`.
  std::uint32_t get_row_centroid(const Id& id) const {
    const auto rows = get_snapshot()->rows;
    return get_centroid_index(rows->read_row(rows->find(id)).get_rescore_vector().factors);
  }

 private:
  explicit InspectedDatabase(const std::shared_ptr<Handle>& handle)
      : Database(handle), handle_(handle.get()) {}

  static std::shared_ptr<Handle> open_handle(const Path& path, OpenOptions options,
                                             const Environment& environment) {
    if (options.threads == 0) options.threads = 1;
    return std::make_shared<Handle>(path, options, environment);
  }

  Handle* handle_;
};

}  // namespace bitsieve::test
