// CodeSpace supplies the distance function, so hnswlib's SIMD functions are not needed.
#define NO_MANUAL_VECTORIZATION
#include <hnswlib/hnswlib.h>

#include <algorithm>
#include <numeric>

#include "engine/base/checksum.hpp"
#include "engine/base/progress_phase.hpp"
#include "engine/graph/entry_points.hpp"

namespace bitsieve {
namespace {

/// One node in this many is sampled, or fewer if the sample would exceed `max_sample_size`.
constexpr std::size_t min_sampling_interval = 128;
/// Sample indices must fit in the 16-bit links of a `Layer`.
constexpr std::size_t max_sample_size = 16'384;
/// The HNSW parameters M and efConstruction.
constexpr std::size_t hnsw_m = 8;
constexpr std::size_t hnsw_ef_construction = 48;

/// An hnswlib space whose points are node ids, and whose distance is the estimate between their
/// codes.
class CodeSpace final : public hnswlib::SpaceInterface<float> {
 public:
  CodeSpace(const Graph& graph, const Codebook& codebook) : graph_(graph), codebook_(codebook) {}

  std::size_t get_data_size() override { return sizeof(NodeId); }
  void* get_dist_func_param() override { return this; }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* a, const void* b, const void* self) {
      return static_cast<CodeSpace*>(const_cast<void*>(self))
          ->estimate_distance(load_value<NodeId>(static_cast<const std::byte*>(a)),
                              load_value<NodeId>(static_cast<const std::byte*>(b)));
    };
  }

 private:
  // Changing the estimator's source is the expensive step, and hnswlib repeats one argument over
  // many consecutive calls, so that argument becomes the source.
  float estimate_distance(NodeId a, NodeId b) {
    if (b == source_node_ || (a != source_node_ && b == last_target_node_)) std::swap(a, b);
    if (a != source_node_) estimator_.set_source_code(codebook_, graph_.get_code(a));
    source_node_ = a;
    last_target_node_ = b;
    const std::byte* code = graph_.get_code(b);
    float estimate = 0;
    estimator_.estimate_distances(&code, 1, 1, &estimate);
    return estimate;
  }

  const Graph& graph_;
  const Codebook& codebook_;
  Estimator estimator_;
  NodeId source_node_ = invalid_node_id;
  NodeId last_target_node_ = invalid_node_id;
};

/// Returns `call()`, an hnswlib call, which reports a failed allocation as a `runtime_error`.
template <typename Call>
auto translate_allocation_failure(Call call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error&) {
    throw std::bad_alloc();
  }
}

}  // namespace

UpperLayers UpperLayers::build(const Graph& graph, const Codebook& codebook,
                               const NodeFilter& filter) {
  UpperLayers upper_layers;
  std::vector<NodeId> sample;
  const std::size_t node_count = graph.size();
  const std::size_t sampling_interval =
      std::max(min_sampling_interval, node_count / max_sample_size + 1);
  for (std::size_t index = 0; index < node_count; ++index) {
    if (!filter.accepts(to_node_id(index)) || !graph.is_linked(to_node_id(index))) continue;
    ++upper_layers.population_size_;
    if (mix_hash(index + 1) % sampling_interval == 0) sample.push_back(to_node_id(index));
  }
  if (sample.size() < 2) return upper_layers;
  // Similar nodes have adjacent ids, and inserting one cluster after another builds poor layers, so
  // shuffle by hash.
  std::sort(sample.begin(), sample.end(),
            [](NodeId a, NodeId b) { return mix_hash(to_index(a)) < mix_hash(to_index(b)); });
  sample.resize(std::min(sample.size(), max_sample_size));

  CodeSpace space(graph, codebook);
  auto index = translate_allocation_failure([&] {
    return hnswlib::HierarchicalNSW<float>(&space, sample.size(), hnsw_m, hnsw_ef_construction);
  });
  const ProgressPhase phase("building the upper layers", sample.size());
  for (std::size_t i = 0; i < sample.size(); ++i) {
    phase.report(i);
    translate_allocation_failure([&] { index.addPoint(&sample[i], i); });
  }

  // hnswlib's entry point is the first node to reach the top level, which a stable sort puts first.
  std::vector<unsigned> order(sample.size());
  std::iota(order.begin(), order.end(), 0);
  const auto& levels = index.element_levels_;
  std::stable_sort(order.begin(), order.end(),
                   [&](unsigned a, unsigned b) { return levels[a] > levels[b]; });
  std::vector<std::uint16_t> node_index_by_point(sample.size());
  for (const unsigned point : order) {
    node_index_by_point[point] = static_cast<std::uint16_t>(upper_layers.nodes_.size());
    upper_layers.nodes_.push_back(sample[point]);
  }
  for (int level = levels[order[0]]; level >= 0; --level) {
    Layer& layer = upper_layers.layers_.emplace_back(Layer{{0}, {}});
    for (const unsigned point : order) {
      if (levels[point] < level) break;
      unsigned* const list = index.get_linklist_at_level(point, level);
      for (const unsigned link : std::span(list + 1, index.getListCount(list))) {
        layer.links.push_back(node_index_by_point[link]);
      }
      layer.offsets.push_back(static_cast<std::uint32_t>(layer.links.size()));
    }
  }
  return upper_layers;
}

}  // namespace bitsieve
