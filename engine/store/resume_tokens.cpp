#include "engine/store/resume_tokens.hpp"

namespace bitsieve {

void apply_token_changes(const TokenChanges& changes, ResumeTokens& tokens) {
  for (const auto& [key, value] : changes) {
    if (value) {
      tokens[key] = *value;
    } else {
      tokens.erase(key);
    }
  }
}

TokenChanges compute_token_changes(const ResumeTokens& before, const ResumeTokens& after) {
  TokenChanges changes;
  for (const auto& [key, value] : before) {
    if (!after.contains(key)) changes[key] = std::nullopt;
  }
  for (const auto& [key, value] : after) {
    const auto previous = before.find(key);
    if (previous == before.end() || previous->second != value) changes[key] = value;
  }
  return changes;
}

void write_token_changes(const TokenChanges& changes, ByteWriter& out) {
  out.write_value<std::uint64_t>(changes.size());
  for (const auto& [key, value] : changes) {
    out.write_array(key);
    out.write_value<std::uint8_t>(value ? 1 : 0);
    if (value) out.write_array(*value);
  }
}

TokenChanges read_token_changes(ByteReader& in) {
  TokenChanges changes;
  for (auto count = in.read_value<std::uint64_t>(); count > 0; --count) {
    auto& value = changes[std::string(to_text_view(in.read_byte_array()))];
    if (in.read_value<std::uint8_t>() != 0) value = to_text_view(in.read_byte_array());
  }
  return changes;
}

}  // namespace bitsieve
