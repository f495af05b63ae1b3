// Shows the thread sanitizer how gRPC's threads hand over work. gRPC and Abseil are built without
// it, so it would take all that passes through them for a race. These definitions come before the
// libraries' own, and call them.

#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#define PODRING_TEXT(name) #name
#define PODRING_IN_ABSEIL(version, symbol) "_ZN4absl12" PODRING_TEXT(version) symbol
#define PODRING_ORIGINAL(type, symbol) \
  reinterpret_cast<type>(              \
      dlsym(RTLD_NEXT, PODRING_IN_ABSEIL(ABSL_OPTION_INLINE_NAMESPACE_NAME, symbol)))

namespace absl {

void Mutex::Dtor() {}

void Mutex::lock() {
  static const auto original = PODRING_ORIGINAL(void (*)(Mutex*), "5Mutex4lockEv");
  original(this);
  __tsan_acquire(this);
}

void Mutex::unlock() {
  static const auto original = PODRING_ORIGINAL(void (*)(Mutex*), "5Mutex6unlockEv");
  __tsan_release(this);
  original(this);
}

bool CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout timeout) {
  static const auto original = PODRING_ORIGINAL(
      bool (*)(CondVar*, Mutex*, synchronization_internal::KernelTimeout),
      "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  __tsan_release(mutex);
  const bool timed_out = original(this, mutex, timeout);
  __tsan_acquire(mutex);
  return timed_out;
}

}  // namespace absl
