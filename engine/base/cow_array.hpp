#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <vector>

namespace bitsieve {

/// An unbounded copy-on-write array whose elements are initially `T{}`. Copies share unmodified
/// nodes, so copying takes constant time, and each commit can publish a new table while searches
/// read the previous one.
///
/// Only a copy may be edited, and its original must outlive the edits.
template <typename T>
class CowArray {
 public:
  /// The number of elements in a leaf, which stores them contiguously.
  static constexpr std::size_t elements_per_leaf = std::bit_floor(4096 / sizeof(T));

  const T& operator[](std::size_t index) const {
    static constexpr T default_value{};
    if (index / elements_per_branch >= root_->size()) return default_value;
    const Branch* branch = (*root_)[index / elements_per_branch].get();
    const Leaf* leaf =
        branch ? (*branch)[index / elements_per_leaf % leaves_per_branch].get() : nullptr;
    return leaf ? (*leaf)[index % elements_per_leaf] : default_value;
  }

  T& edit(std::size_t index) {
    return make_exclusive(edit_leaf_pointer(index))[index % elements_per_leaf];
  }

  /// Frees the leaf that contains `index`, which resets all its elements to `T{}`.
  void clear_leaf(std::size_t index) { edit_leaf_pointer(index).reset(); }

 private:
  static constexpr std::size_t leaves_per_branch = 128;
  static constexpr std::size_t elements_per_branch = elements_per_leaf * leaves_per_branch;

  using Leaf = std::array<T, elements_per_leaf>;
  using Branch = std::array<std::shared_ptr<Leaf>, leaves_per_branch>;
  using Root = std::vector<std::shared_ptr<Branch>>;

  /// Allocates `node` if it is null, or clones it if it is shared, and returns it.
  template <typename Node>
  static Node& make_exclusive(std::shared_ptr<Node>& node) {
    if (!node) {
      node = std::make_shared<Node>();
    } else if (node.use_count() > 1) {
      node = std::make_shared<Node>(*node);
    }
    return *node;
  }

  std::shared_ptr<Leaf>& edit_leaf_pointer(std::size_t index) {
    Root& root = make_exclusive(root_);
    if (index / elements_per_branch >= root.size()) root.resize(index / elements_per_branch + 1);
    return make_exclusive(
        root[index / elements_per_branch])[index / elements_per_leaf % leaves_per_branch];
  }

  std::shared_ptr<Root> root_ = std::make_shared<Root>();
};

}  // namespace bitsieve
