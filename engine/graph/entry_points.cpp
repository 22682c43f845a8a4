#include "engine/graph/entry_points.hpp"

#include <algorithm>
#include <bitset>

namespace bitsieve {

NodeId UpperLayers::find_entry_node(const Graph& graph, Estimator& estimator,
                                    NodeId excluded_node) const {
  if (nodes_.empty()) return invalid_node_id;
  std::size_t current = 0;
  float min_distance = std::numeric_limits<float>::infinity();
  std::array<NodeId, max_links> node_ids;
  std::array<float, max_links> distances;
  for (const Layer& layer : layers_) {
    for (std::size_t previous = nodes_.size(); previous != current;) {
      previous = current;
      const std::uint16_t* links = layer.links.data() + layer.offsets[previous];
      const std::size_t count = layer.offsets[previous + 1] - layer.offsets[previous];
      for (std::size_t i = 0; i < count; ++i) node_ids[i] = nodes_[links[i]];
      estimate_node_distances(graph, estimator, std::span(node_ids).first(count), distances.data());
      for (std::size_t i = 0; i < count; ++i) {
        if (distances[i] < min_distance && node_ids[i] != excluded_node) {
          min_distance = distances[i];
          current = links[i];
        }
      }
    }
  }
  return nodes_[current];
}

void UpperLayers::renumber_nodes(std::span<const NodeId> new_node_ids) {
  for (NodeId& node_id : nodes_) node_id = new_node_ids[to_index(node_id)];
}

std::size_t UpperLayers::get_memory_bytes() const {
  std::size_t bytes = to_bytes(nodes_).size();
  for (const Layer& layer : layers_) {
    bytes += to_bytes(layer.offsets).size() + to_bytes(layer.links).size();
  }
  return bytes;
}

void UpperLayers::save(ByteWriter& out) const {
  out.write_value(population_size_);
  out.write_array(nodes_);
  for (const Layer& layer : layers_) {
    out.write_array(layer.offsets);
    out.write_array(layer.links);
  }
}

UpperLayers UpperLayers::load(ByteReader in, const Graph& graph) {
  UpperLayers upper_layers;
  upper_layers.population_size_ = in.read_value<std::uint64_t>();
  upper_layers.nodes_ = in.read_array<NodeId>();
  for (const NodeId node_id : upper_layers.nodes_) {
    in.require(to_index(node_id) < graph.size() && graph.is_linked(node_id),
               "an upper layer node is not in the graph");
  }
  for (std::size_t layer_node_count = 1; !in.get_remaining_bytes().empty();) {
    Layer layer{in.read_array<std::uint32_t>(), in.read_array<std::uint16_t>()};
    in.require(layer.offsets.size() > layer_node_count &&
                   layer.offsets.size() <= upper_layers.nodes_.size() + 1,
               "an upper layer has an invalid size");
    layer_node_count = layer.offsets.size() - 1;
    for (std::size_t node = 0; node < layer_node_count; ++node) {
      const std::size_t first = layer.offsets[node];
      const std::size_t last = layer.offsets[node + 1];
      in.require(first <= last && last - first <= max_links && last <= layer.links.size(),
                 "an upper layer link list has an invalid size");
    }
    for (const std::uint16_t link : layer.links) {
      in.require(link < layer_node_count, "a link points outside its layer");
    }
    upper_layers.layers_.push_back(std::move(layer));
  }
  return upper_layers;
}

EntryPoints EntryPoints::renumber_nodes(std::span<const NodeId> new_node_ids) const {
  auto new_layers = std::make_shared<UpperLayers>(*upper_layers);
  new_layers->renumber_nodes(new_node_ids);
  EntryPoints entry_points{centroid_entries, std::move(new_layers)};
  for (NodeId& entry : entry_points.centroid_entries) entry = new_node_ids[to_index(entry)];
  return entry_points;
}

void EntryPoints::seed_beam(const Graph& graph, Estimator& estimator, Beam& beam,
                            NodeId excluded_node) const {
  if (uses_partitions) beam.scan_partitions();
  // The partitions lead only to ordered nodes.
  if (beam.is_full() && graph.partitions.get_node_count() == graph.size()) return;
  const NodeId nearest = upper_layers->find_entry_node(graph, estimator, excluded_node);
  if (nearest != invalid_node_id) beam.add_candidates({&nearest, 1});
  beam.add_candidates(centroid_entries);
}

void EntryPoints::add_missing_entries(const Graph& graph, std::span<const NodeId> node_ids,
                                      const NodeFilter& live_filter) {
  const auto get_node_centroid = [&](NodeId node_id) {
    return get_centroid_index(graph.get_code_layout().read_factors(graph.get_code(node_id)));
  };
  std::bitset<max_centroids> has_entry;
  for (const NodeId entry : centroid_entries) {
    if (live_filter.accepts(entry)) has_entry.set(get_node_centroid(entry));
  }
  for (const NodeId node_id : node_ids) {
    if (has_entry[get_node_centroid(node_id)]) continue;
    has_entry.set(get_node_centroid(node_id));
    // Keep the centroid's oldest deleted entry until reclamation: it is a known path to that
    // cluster.
    std::size_t entry_count = 0;
    std::erase_if(centroid_entries, [&](NodeId entry) {
      return get_node_centroid(entry) == get_node_centroid(node_id) && ++entry_count > 1;
    });
    centroid_entries.push_back(node_id);
  }
}

}  // namespace bitsieve
