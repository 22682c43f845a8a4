#include "engine/query/query_executor.hpp"
#include "engine/query/read_ahead.hpp"

namespace bitsieve {

struct Cursor::State {
  State(std::shared_ptr<const RowTable> table, const Filter& filter)
      : rows(std::move(table)), selection(*rows, filter) {}

  std::shared_ptr<const RowTable> rows;
  Selection selection;
  ReadAhead read_ahead{selection, RowPart::all_columns};
  /// The block number, and the index in that block, at which `next` continues.
  std::size_t block = 1;
  std::size_t index = 0;
};

Cursor open_cursor(std::shared_ptr<const RowTable> rows, const Filter& filter) {
  return Cursor(std::make_unique<Cursor::State>(std::move(rows), filter));
}

Cursor::Cursor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Cursor::Cursor(Cursor&& other) noexcept = default;
Cursor& Cursor::operator=(Cursor&& other) noexcept = default;
Cursor::~Cursor() = default;

std::vector<Record> Cursor::next(std::size_t count) {
  if (!state_) throw_invalid_argument("this cursor was moved from");
  const RowTable& rows = *state_->rows;
  std::size_t block = state_->block;
  std::size_t index = state_->index;
  std::vector<Record> records;
  for (; block < rows.get_block_limit(); ++block, index = 0) {
    const RowMask& mask = state_->selection.get_mask(block);
    if (mask == RowMask{}) continue;
    state_->read_ahead.advance_to(block);
    for (; index < max_block_rows && records.size() < count; ++index) {
      if (mask.test(index)) records.push_back(rows.read_record(make_location(block, index)));
    }
    if (records.size() == count) break;
  }
  // The position is stored last, so that a corrupt row does not make the cursor skip the rows
  // before it.
  state_->block = block;
  state_->index = index;
  return records;
}

}  // namespace bitsieve
