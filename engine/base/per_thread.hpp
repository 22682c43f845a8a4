#pragma once

#include <pthread.h>

#include <cerrno>
#include <memory>
#include <new>

namespace bitsieve {

/// Returns the calling thread's instance of `T`, which is created on first use and destroyed when
/// the thread exits. `Tag` distinguishes instances of one type.
///
/// A `thread_local` variable with a destructor aborts the process if its registration runs out of
/// memory. This throws `std::bad_alloc` instead.
template <typename T, typename Tag = T>
T& get_per_thread() {
  static constinit thread_local T* instance = nullptr;
  if (instance != nullptr) [[likely]]
    return *instance;
  static const struct Key {
    Key() {
      const auto destroy = [](void* object) {
        instance = nullptr;
        delete static_cast<T*>(object);
      };
      if (::pthread_key_create(&value, destroy) != 0) throw std::bad_alloc();
    }
    ~Key() { ::pthread_key_delete(value); }  // The library may be unloaded.
    pthread_key_t value{};
  } key;
  auto new_instance = std::make_unique<T>();
  if (::pthread_setspecific(key.value, new_instance.get()) == ENOMEM) throw std::bad_alloc();
  instance = new_instance.release();
  return *instance;
}

}  // namespace bitsieve
