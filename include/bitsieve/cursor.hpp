#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "bitsieve/export.h"
#include "bitsieve/rows.hpp"

namespace bitsieve {

/// Iterates over a snapshot of the rows, taken when the cursor was created, in unspecified order.
/// The snapshot's files stay on disk until the cursor is destroyed. It is not thread-safe.
class BITSIEVE_API Cursor {
 public:
  struct State;

  explicit Cursor(std::unique_ptr<State> state);
  Cursor(Cursor&& other) noexcept;
  Cursor& operator=(Cursor&& other) noexcept;
  ~Cursor();

  /// Returns the next `count` rows, or fewer at the end. An exhausted cursor returns an empty list.
  std::vector<Record> next(std::size_t count);

 private:
  std::unique_ptr<State> state_;
};

}  // namespace bitsieve
