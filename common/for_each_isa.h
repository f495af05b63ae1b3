#pragma once

// Compiles a function once for each instruction set; the loader picks one. Not under the thread
// sanitizer, which has not started by then.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define PODRING_FOR_EACH_ISA [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define PODRING_FOR_EACH_ISA
#endif
