// Without NDEBUG, Abseil's header leaves this function to the library. A library that was built
// with NDEBUG lacks it, and has nothing for it to do. cmake/dependencies.cmake finds that out.

#include <absl/base/config.h>
#include <absl/synchronization/mutex.h>

#if !defined(NDEBUG) || defined(ABSL_HAVE_THREAD_SANITIZER)
void absl::Mutex::Dtor() {}
#endif
