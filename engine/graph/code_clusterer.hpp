#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/graph/node_id.hpp"
#include "engine/quantize/estimator.hpp"

namespace bitsieve {

/// Clusters items by their binary codes, without reading the disk. The error of a code averages out
/// in a centroid. It holds scratch buffers, so each thread needs its own.
class CodeClusterer {
 public:
  /// Writes the code address of each of `items` to `out`.
  using CodeLocator = std::function<void(std::span<const NodeId> items, const std::byte** out)>;

  struct Centroid {
    AlignedVector<float> point;
    /// The mean norm of the members.
    float norm = 1;
    /// The centroid in the codebook that most members use.
    std::uint32_t codebook_centroid = 0;
  };

  CodeClusterer(const Codebook& codebook, CodeLocator locate_codes);

  /// `members` must not be empty.
  void compute_centroid(std::span<const NodeId> members, Centroid& centroid);

  /// Returns the estimated distance from `centroid` to each of `items`. The result is valid until
  /// the next call.
  std::span<const float> estimate_distances(const Centroid& centroid,
                                            std::span<const NodeId> items);

  /// Divides `members` by k-means into at least two and at most 16 clusters, as many as have
  /// `target_size`. Orders `members` by cluster, and returns the sizes of the clusters.
  std::vector<std::size_t> split(std::span<NodeId> members, std::size_t target_size);

 private:
  /// Orders `items` by their nearest of `centroids`, and returns the count for each.
  std::vector<std::size_t> group_by_nearest(std::span<NodeId> items,
                                            std::span<const Centroid> centroids);

  const Codebook& codebook_;
  CodeLocator locate_codes_;
  Estimator estimator_;
  std::vector<const std::byte*> codes_;
  std::vector<float> distances_;
};

}  // namespace bitsieve
