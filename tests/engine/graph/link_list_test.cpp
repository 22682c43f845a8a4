#include <doctest/doctest.h>

#include <numeric>
#include <random>

#include "engine/graph/link_list.hpp"

namespace bitsieve::test {
namespace {

TEST_CASE("LinkList::read returns a full list as written, at every bit width") {
  std::mt19937_64 random(1);
  for (unsigned width = 1; width <= 32; ++width) {
    const std::size_t node_id_count = std::min(std::size_t{1} << width, max_row_ids);
    std::vector<NodeId> node_ids(LinkList::compute_capacity(max_list_bytes, node_id_count),
                                 to_node_id(node_id_count - 1));
    for (std::size_t i = 0; i < node_ids.size(); i += 2)
      node_ids[i] = to_node_id(random() % node_id_count);
    std::vector<std::byte> bytes(max_list_bytes);
    LinkList list(bytes.data(), bytes.size());
    CHECK_FALSE(list.is_linked());
    list.write(node_ids);
    Links links;
    links.size = list.read(node_id_count, links.node_ids.data());
    CHECK(std::vector(links.begin(), links.end()) == node_ids);
    links.size = list.read(node_id_count - 1, links.node_ids.data());
    std::erase(node_ids, to_node_id(node_id_count - 1));
    CHECK(std::vector(links.begin(), links.end()) == node_ids);
    CHECK(list.is_well_formed());
  }
}

}  // namespace
}  // namespace bitsieve::test
