#pragma once

#include "bitsieve/rebuild.hpp"
#include "engine/snapshot/snapshot.hpp"

namespace bitsieve {

/// The target settings and the method of a rebuild, derived from its options and the source's
/// settings.
struct RebuildPlan {
  /// Throws `invalid_argument` if `options` are invalid, or lose information without `allow_loss`.
  RebuildPlan(const Settings& source, const RebuildOptions& options);

  Settings target;
  /// Whether a new PCA projection must be fitted for the target.
  bool should_fit_projection;
  /// Whether the rebuild changes only the precision, and so can keep the graph.
  bool should_keep_graph;

  /// The scale for the target's codebook. If unset, it is chosen from the first batch.
  std::optional<double> scale;

  /// Chooses `scale` from the lengths of all rows in `source`. If the source's own scale cannot
  /// represent some of them, it also clears `should_keep_graph`, since a kept graph keeps that
  /// scale.
  void fit_scale(const RowTable& source);

  /// Returns the target's projection, fitting it if necessary, or null if the target does not use
  /// PCA.
  std::shared_ptr<const Projection> select_projection(const RowTable& source,
                                                      const RebuildOptions& options) const;
};

}  // namespace bitsieve
