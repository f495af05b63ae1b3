// The preset `sanitize` puts this before every source file.
//
// Abseil's and Protobuf's headers lay out and poison their containers differently under the address
// sanitizer. Their libraries are built without it and would disagree, so it is hidden from them.

#pragma once
#pragma GCC system_header  // Or undefining a built-in macro would warn.

#undef __SANITIZE_ADDRESS__
#undef __has_feature

#define PODRING_ADDRESS_SANITIZER
