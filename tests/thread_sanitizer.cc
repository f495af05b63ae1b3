// Shows the thread sanitizer how gRPC's threads hand over work. gRPC and Abseil are built without
// it, so it would take all that passes through them for a race. These definitions come before the
// libraries' own, and call them.

#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpc/impl/call.h>
#include <sanitizer/tsan_interface.h>

#include <utility>

#define PODRING_TEXT(name) #name
#define PODRING_IN_ABSEIL(version, symbol) "N4absl12" PODRING_TEXT(version) symbol
#define PODRING_NEXT(type, prefix, symbol) \
  reinterpret_cast<type>(                  \
      dlsym(RTLD_NEXT, prefix PODRING_IN_ABSEIL(ABSL_OPTION_INLINE_NAMESPACE_NAME, symbol)))
#define PODRING_ORIGINAL(type, symbol) PODRING_NEXT(type, "_Z", symbol)

namespace absl {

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

// An operation's callback comes after its start.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto original =
      reinterpret_cast<decltype(&grpc_call_start_batch)>(dlsym(RTLD_NEXT, "grpc_call_start_batch"));
  __tsan_release(call);
  return original(call, ops, nops, tag, reserved);
}

void grpc_call_run_cq_cb(const grpc_call* call, absl::AnyInvocable<void()>&& cb) {
  static const auto original =
      PODRING_NEXT(decltype(&grpc_call_run_cq_cb), "_Z19grpc_call_run_cq_cbPK9grpc_callO",
                   "12AnyInvocableIFvvEEE");
  original(call, [call, callback = std::move(cb)]() mutable {
    __tsan_acquire(const_cast<grpc_call*>(call));
    callback();
  });
}
