#include "tools/c/call_wrappers.hpp"

#include <cstring>

namespace bitsieve::c {
namespace {

struct LastError {
  /// Keeps `message` alive without a copy, so that recording `std::bad_alloc` allocates nothing.
  std::exception_ptr owner;
  const char* message = "";
  std::int64_t row = -1;
  const char* reason = message;
  std::span<const std::string> parameter_names{};
};

struct ProgressHandler {
  bitsieve_progress_callback callback = nullptr;
  void* context = nullptr;
  std::chrono::milliseconds interval{};
};

thread_local LastError last_error;
thread_local ProgressHandler progress_handler;

bitsieve_status to_status(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return BITSIEVE_INVALID_ARGUMENT;
    case ErrorCode::not_found:
      return BITSIEVE_NOT_FOUND;
    case ErrorCode::locked:
      return BITSIEVE_LOCKED;
    case ErrorCode::corruption:
      return BITSIEVE_CORRUPTION;
    case ErrorCode::unsupported_version:
      return BITSIEVE_UNSUPPORTED_VERSION;
    case ErrorCode::cancelled:
      return BITSIEVE_CANCELLED;
    case ErrorCode::stale_handle:
      return BITSIEVE_STALE_HANDLE;
    case ErrorCode::internal_error:
      return BITSIEVE_INTERNAL_ERROR;
    case ErrorCode::io_error:
      break;
  }
  return BITSIEVE_IO_ERROR;
}

}  // namespace

void throw_invalid_argument(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

bitsieve_status set_last_error(const std::exception& exception) noexcept {
  last_error = {std::current_exception(), exception.what()};
  const auto* const error = dynamic_cast<const Error*>(&exception);
  if (error == nullptr) return BITSIEVE_IO_ERROR;
  if (const auto row = error->row()) last_error.row = static_cast<std::int64_t>(*row);
  last_error.reason = error->get_reason();
  last_error.parameter_names = error->get_parameter_names();
  return to_status(error->code());
}

void start_monitor(std::optional<Monitor>& monitor) {
  if (progress_handler.callback == nullptr) return;
  const auto forward_progress = [callback = progress_handler.callback,
                                 context = progress_handler.context](const Progress& progress) {
    const std::string phase(progress.phase);
    const bitsieve_progress c_progress{phase.c_str(), progress.done, progress.total,
                                       progress.elapsed_s, progress.remaining_s.value_or(-1)};
    return callback(&c_progress, context);
  };
  monitor.emplace(forward_progress, progress_handler.interval);
}

char* allocate_c_string(const std::string& text) {
  char* const copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

}  // namespace bitsieve::c

using namespace bitsieve::c;

const char* bitsieve_last_error() { return last_error.message; }
int64_t bitsieve_last_error_row() { return last_error.row; }
const char* bitsieve_last_error_reason() { return last_error.reason; }

const char* bitsieve_last_error_parameter(size_t index) {
  const auto names = last_error.parameter_names;
  return index < names.size() ? names[index].c_str() : nullptr;
}

const char* bitsieve_version() { return BITSIEVE_VERSION; }
void bitsieve_free(char* report) { delete[] report; }

bitsieve_text bitsieve_text_of(const char* string) {
  return {string, string != nullptr ? std::strlen(string) : 0};
}

void bitsieve_monitor(bitsieve_progress_callback callback, void* context, uint32_t interval_ms) {
  progress_handler = {callback, context, std::chrono::milliseconds(interval_ms)};
}
