#include "engine/base/process.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "engine/base/errors.hpp"

namespace bitsieve {
namespace {

struct ForkState {
  std::mutex mutex;
  std::vector<int> descriptors;
  std::atomic<std::uint32_t> generation{0};
};

ForkState& get_fork_state() {
  // The state is never destroyed, because a database in a global variable may close after this
  // file's static objects are destroyed.
  static ForkState* const state = [] {
    pthread_atfork([] { get_fork_state().mutex.lock(); }, [] { get_fork_state().mutex.unlock(); },
                   [] {
                     ForkState& child = get_fork_state();
                     for (const int descriptor : child.descriptors) ::close(descriptor);
                     child.descriptors.clear();
                     ++child.generation;
                     child.mutex.unlock();
                   });
    return new ForkState;
  }();
  return *state;
}

}  // namespace

std::uint32_t get_fork_generation() {
  return get_fork_state().generation.load(std::memory_order_relaxed);
}

void close_in_forked_child(int descriptor) {
  const std::lock_guard lock(get_fork_state().mutex);
  get_fork_state().descriptors.push_back(descriptor);
}

void cancel_close_in_forked_child(int descriptor) {
  const std::lock_guard lock(get_fork_state().mutex);
  std::erase(get_fork_state().descriptors, descriptor);
}

PageFaults get_page_faults() {
  rusage usage{};
#ifdef RUSAGE_THREAD
  ::getrusage(RUSAGE_THREAD, &usage);
#else
  ::getrusage(RUSAGE_SELF, &usage);
#endif
  return {static_cast<std::uint64_t>(usage.ru_majflt), static_cast<std::uint64_t>(usage.ru_minflt)};
}

void lower_thread_priority() {
#ifdef __linux__  // On other systems this call would affect the whole process.
  ::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, 0) + 10);
#endif
}

std::uint64_t generate_random_number() {
  std::uint64_t number = 0;
  if (::getentropy(&number, sizeof number) != 0) throw_system_error("read", "the entropy source");
  return number;
}

std::string generate_uuid() {
  const std::uint64_t high = generate_random_number();
  const std::uint64_t low = generate_random_number();
  return format_text("{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}", high >> 32, high >> 16 & 0xffff,
                     high & 0xfff, 0x8000 | low >> 50, low & 0xffff'ffff'ffff);
}

}  // namespace bitsieve
