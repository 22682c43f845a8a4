#include "engine/graph/beam.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/graph/distance_selection.hpp"

namespace bitsieve {
namespace {

// The bit layout of `Beam::Key`.
constexpr std::uint64_t expanded_flag = 1;
constexpr std::uint64_t accepted_flag = 2;
constexpr unsigned node_id_shift = 2;
constexpr unsigned distance_shift = 34;
/// The cost model of the search budget: moving this many keys costs as much as scoring one code.
/// Moves dominate when the beam holds many rejected nodes.
constexpr std::size_t keys_moved_per_code = 256;
/// The approximate number of codes scored per expanded node.
constexpr std::size_t codes_per_expansion = 10;
constexpr std::size_t initial_expansions_after_scan = 8;
/// The maximum ratio of the adaptive beam width to `BeamSettings::width`.
constexpr std::size_t max_width_factor = 3;
constexpr std::uint32_t sign_bit = 0x80000000;

/// A scanned node costs a fifth of one that is reached through a link. At equal recall, the total
/// is lowest near this many partitions, for any `beam_size`.
std::size_t compute_partition_count(std::size_t beam_size) { return 2 + beam_size * 3 / 10; }

/// Returns the top 30 bits of an order-preserving integer encoding of `distance`.
std::uint64_t encode_distance(float distance) {
  const auto bits = std::bit_cast<std::uint32_t>(distance);
  return (bits ^ ((0U - (bits >> 31)) | sign_bit)) >> 2;
}

float decode_distance(std::uint64_t key) {
  const auto bits = static_cast<std::uint32_t>(key >> distance_shift) << 2;
  return std::bit_cast<float>((bits & sign_bit) != 0 ? bits ^ sign_bit : ~bits);
}

bool has_equal_distance(std::uint64_t a, std::uint64_t b) { return (a ^ b) >> distance_shift == 0; }

}  // namespace

void estimate_node_distances(const Graph& graph, Estimator& estimator,
                             std::span<const NodeId> node_ids, float* out) {
  constexpr std::size_t batch_size = 256;
  std::array<const std::byte*, batch_size + max_prefetch_distance> codes;
  for (std::size_t first = 0; first < node_ids.size(); first += batch_size) {
    const std::size_t prefetch_limit = std::min(codes.size(), node_ids.size() - first);
    graph.locate_codes(node_ids.subspan(first, prefetch_limit), first == 0 ? prefetch_distance : 0,
                       codes.data());
    estimator.estimate_distances(codes.data(), std::min(batch_size, prefetch_limit), prefetch_limit,
                                 out + first);
  }
}

void Beam::start(const Graph& graph, Estimator& estimator, const NodeFilter& filter,
                 const BeamSettings& settings) {
  graph_ = &graph;
  estimator_ = &estimator;
  filter_ = &filter;
  settings_ = settings;
  simd_ = &estimator.get_simd_kernels();
  width_ = settings.width;
  size_ = accepted_count_ = cursor_ = expanded_count_ = scored_count_ = moved_key_count_ = 0;
  scanned_count_ = 0;
  distance_limit_ = std::numeric_limits<float>::infinity();
  visited_.reset(settings.compute_beam_size());
}

NodeId Beam::decode_node_id(Key key) const {
  return to_node_id(static_cast<std::uint32_t>(key >> node_id_shift) ^ settings_.tie_break_seed);
}

bool Beam::exceeds_tie_limit(Key key, std::size_t position, std::span<const Key> new_keys) const {
  const auto batch_tie_count =
      static_cast<std::size_t>(std::count_if(new_keys.begin(), new_keys.end(), [key](Key other) {
        return has_equal_distance(key, other);
      }));
  if (position + batch_tie_count < settings_.max_ties) return false;
  const Key earlier_key = batch_tie_count >= settings_.max_ties
                              ? new_keys[new_keys.size() - settings_.max_ties]
                              : keys_[position + batch_tie_count - settings_.max_ties];
  return has_equal_distance(key, earlier_key) &&
         ((key & accepted_flag) == 0 || (earlier_key & accepted_flag) != 0);
}

void Beam::insert_keys(const KeyBatch& keys, std::size_t count) {
  if (keys_.size() < size_ + 3 * keys_per_batch) keys_.resize(2 * size_ + 4 * keys_per_batch);
  KeyBatch new_keys;
  simd_->sort_keys(keys.data(), count, new_keys.data());
  const Key* const old_keys = keys_.data();
  const std::size_t size = size_;
  keys_[size] = ~Key{0};
  const unsigned step_count = std::bit_width(size);
  const bool is_post_filtered = settings_.is_post_filtered;

  std::array<std::size_t, keys_per_batch> positions;
  std::size_t insert_count = 0;
  std::size_t accepted_count = 0;
  Key previous_key = 0;
  for (Key key : std::span(new_keys).first(count)) {
    // Branchless binary search. The first step leaves a range whose size is a power of two, so
    // every key takes the same number of steps.
    std::size_t position = 0;
    if (step_count > 0) {
      std::size_t half = std::size_t{1} << (step_count - 1);
      // Masks replace conditionals, which GCC compiles to unpredictable branches.
      position = (size + 1 - half) & (0 - static_cast<std::size_t>(old_keys[half - 1] < key));
      while ((half /= 2) > 0)
        position += half & (0 - static_cast<std::size_t>(old_keys[position + half - 1] < key));
    }
    const NodeId node_id = decode_node_id(key);
    bool should_insert = (key != 0) & ((old_keys[position] ^ key) >> node_id_shift != 0) &
                         (node_id != settings_.excluded_node);
    if (is_post_filtered || (key != 0 && filter_->accepts(node_id))) key |= accepted_flag;
    const Key difference =
        std::min(key ^ previous_key, key ^ old_keys[position - (position != 0 ? 1 : 0)]);
    if (should_insert & (difference >> distance_shift == 0)) [[unlikely]] {
      should_insert = !exceeds_tie_limit(key, position, std::span(new_keys).first(insert_count));
    }
    previous_key = key;
    new_keys[insert_count] = key;
    positions[insert_count] = position + insert_count;
    insert_count += should_insert ? 1 : 0;
    accepted_count += (should_insert & ((key & accepted_flag) != 0)) ? 1 : 0;
  }
  if (insert_count == 0) return;
  simd_->merge_keys(keys_.data(), size, new_keys.data(), positions.data(), insert_count);
  moved_key_count_ += size - positions[0];
  size_ += insert_count;
  accepted_count_ += accepted_count;
  cursor_ = std::min(cursor_, positions[0]);
  trim_to_width();
}

void Beam::trim_to_width() {
  if (accepted_count_ == size_) size_ = accepted_count_ = std::min(size_, width_);
  // A full beam ends at its last accepted node.
  while (accepted_count_ >= width_ &&
         ((keys_[size_ - 1] & accepted_flag) == 0 || accepted_count_ > width_)) {
    accepted_count_ -= (keys_[--size_] & accepted_flag) != 0 ? 1 : 0;
  }
  cursor_ = std::min(cursor_, size_);
  // Widen the beam while it holds less than 70% of the expected number of accepted nodes.
  const auto adaptive_width =
      static_cast<std::size_t>(0.7F * settings_.expected_selectivity * static_cast<float>(size_));
  width_ = std::clamp(adaptive_width, settings_.width, max_width_factor * settings_.width);
  distance_limit_ = accepted_count_ < width_ ? std::numeric_limits<float>::infinity()
                                             : decode_distance(keys_[size_ - 1]);
}

template <typename GetNodeId>
void Beam::insert_scored_nodes(std::span<const float> distances, GetNodeId get_node_id,
                               float min_distance, float max_distance) {
  KeyBatch candidate_keys;
  std::size_t count = 0;
  const std::uint32_t tie_break_seed = settings_.tie_break_seed;
  for_each_below(
      *simd_, distances, [&] { return std::min(distance_limit_, max_distance); },
      [&](std::size_t i) {
        const Key permuted_node_id = std::to_underlying(get_node_id(i)) ^ tie_break_seed;
        candidate_keys[count] =
            encode_distance(distances[i]) << distance_shift | permuted_node_id << node_id_shift;
        count += distances[i] >= min_distance ? 1 : 0;
        if (count == keys_per_batch / 2) insert_keys(candidate_keys, std::exchange(count, 0));
      });
  if (count > 0) insert_keys(candidate_keys, count);
}

void Beam::scan_partitions() {
  const std::size_t beam_size = settings_.compute_beam_size();
  const auto partitions = partition_finder_.find_nearest(graph_->partitions, *estimator_,
                                                         settings_.partition_count != 0
                                                             ? settings_.partition_count
                                                             : compute_partition_count(beam_size));
  scanner_.select_runs(partitions, graph_->partitions.get_node_count(),
                       [this](std::size_t index) { return graph_->get_code(to_node_id(index)); });
  const auto distances = scanner_.score(*estimator_);
  for (const std::uint32_t first : scanner_.get_run_indexes()) visited_.insert_run(NodeId{first});
  scanned_count_ += distances.size() + partition_finder_.get_scored_count();
  scored_count_ += distances.size() + partition_finder_.get_scored_count();

  // The nearest nodes enter first, so that few are inserted and then displaced. The others may
  // enter only if the filter or the limit on ties leaves the beam unfilled.
  const float first_limit = simd_->find_rank_limit(distances.data(), distances.size(), beam_size);
  const auto get_node_id = [this](std::size_t i) { return to_node_id(scanner_.get_index(i)); };
  insert_scored_nodes(distances, get_node_id, -std::numeric_limits<float>::infinity(), first_limit);
  if (distance_limit_ > first_limit) insert_scored_nodes(distances, get_node_id, first_limit);
}

void Beam::add_candidates(std::span<const NodeId> node_ids) {
  constexpr std::size_t batch_size = 4096;
  scored_count_ += node_ids.size();
  for (std::size_t first = 0; first < node_ids.size(); first += batch_size) {
    const auto batch = node_ids.subspan(first, std::min(batch_size, node_ids.size() - first));
    float* const distances = reserve_distances(distances_, batch.size()).data();
    estimate_node_distances(*graph_, *estimator_, batch, distances);
    insert_scored_nodes({distances, batch.size()}, [=](std::size_t i) { return batch[i]; });
  }
}

// Expands the nearest unexpanded nodes and queues their unvisited neighbours; returns false if
// there are none to expand. Expanding several at once amortizes the cost of a step and overlaps
// more memory reads. Unless a partition scan has filled the beam, the batch starts small, because
// early nodes are likely to be replaced by nearer ones.
bool Beam::expand_next_nodes(ScoringQueue& queue) {
  const std::size_t expansion_count =
      std::min({(scanned_count_ > 0 ? initial_expansions_after_scan : 1) + expanded_count_ / 3,
                1 + size_ / 3, max_expansions_per_step});
  std::uint64_t unexpanded_mask = 0;
  for (; cursor_ < size_; cursor_ += keys_per_batch) {
    unexpanded_mask =
        ~simd_->gather_low_bits(&keys_[cursor_]) &
        ~std::uint64_t{0} >> (keys_per_batch - std::min(size_ - cursor_, keys_per_batch));
    if (unexpanded_mask != 0) break;
  }
  if (unexpanded_mask == 0) {
    cursor_ = size_;
    return false;
  }
  Key* const keys = &keys_[cursor_];
  // Prefetch the links of this batch and of the nodes that are likely to be expanded next.
  std::uint64_t prefetch_mask = unexpanded_mask;
  for (std::size_t i = 0; i < 2 * expansion_count + 1; ++i) {
    graph_->prefetch_links(decode_node_id(
        keys[std::countr_zero(prefetch_mask != 0 ? prefetch_mask : unexpanded_mask)]));
    prefetch_mask &= prefetch_mask - 1;
  }
  if (queue.last > ScoringQueue::step_capacity) {
    const std::size_t queued_count = queue.last - queue.first;
    std::copy_n(queue.node_ids.begin() + queue.first, queued_count, queue.node_ids.begin());
    std::copy_n(queue.codes.begin() + queue.first, queued_count, queue.codes.begin());
    queue.first = 0;
    queue.last = queued_count;
  }
  NodeId* const links = &queue.node_ids[queue.last];
  std::size_t count = 0;
  std::size_t key_index = 0;
  for (std::size_t i = 0; i < expansion_count && unexpanded_mask != 0;
       ++i, unexpanded_mask &= unexpanded_mask - 1) {
    key_index = std::countr_zero(unexpanded_mask);
    keys[key_index] |= expanded_flag;
    const NodeId node_id = decode_node_id(keys[key_index]);
    count += graph_->read_links(node_id, links + count);
    graph_->prefetch_row_id(node_id);  // Most expanded nodes become results.
    ++expanded_count_;
  }
  cursor_ += key_index + 1;
  count = visited_.keep_unvisited({links, count});
  const std::size_t queued_count = queue.last - queue.first;
  graph_->locate_codes({links, count},
                       prefetch_distance - std::min(prefetch_distance, queued_count),
                       &queue.codes[queue.last]);
  queue.last += count;
  return true;
}

// Software pipelining: the next nodes are expanded before the previous nodes' neighbours are
// scored, so that prefetches of codes are always outstanding.
bool Beam::search_graph(std::size_t budget) {
  ScoringQueue queue;
  float* const distances = reserve_distances(distances_, ScoringQueue::step_capacity).data();
  // Every node in the beam must be expanded, so the size of an oversized beam predicts the search's
  // cost.
  const auto predict_cost = [this] {
    return size_ *
           (codes_per_expansion + 2 * size_ / max_expansions_per_step / keys_moved_per_code);
  };
  while (scored_count_ - scanned_count_ + moved_key_count_ / keys_moved_per_code < budget &&
         (size_ <= max_width_factor * settings_.width || predict_cost() < budget)) {
    const std::size_t ready_count = queue.last - queue.first;
    if (!expand_next_nodes(queue) && ready_count == 0) return true;
    estimator_->estimate_distances(queue.codes.data() + queue.first, ready_count,
                                   queue.last - queue.first, distances);
    scored_count_ += ready_count;
    insert_scored_nodes({distances, ready_count},
                        [&](std::size_t i) { return queue.node_ids[queue.first + i]; });
    queue.first += ready_count;
  }
  return false;
}

NodeId Beam::get_nearest_rejected_node() const {
  return size_ > 0 && (keys_[0] & accepted_flag) == 0 ? decode_node_id(keys_[0]) : invalid_node_id;
}

void Beam::collect_results(std::vector<Candidate>& out) const {
  for (const Key key : std::span(keys_).first(size_)) {
    const bool is_accepted = settings_.is_post_filtered ? filter_->accepts(decode_node_id(key))
                                                        : (key & accepted_flag) != 0;
    if (is_accepted) out.push_back({decode_distance(key), decode_node_id(key)});
  }
}

}  // namespace bitsieve
