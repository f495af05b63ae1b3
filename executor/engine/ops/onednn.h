// What all of podring's oneDNN primitives have in common.
#pragma once

#include <dnnl.hpp>

namespace podring::tuned {

inline const dnnl::engine& Cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

inline dnnl::primitive_attr Attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_deterministic(true);
  // With its own scratchpad, a primitive may run only on the thread that created it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

}  // namespace podring::tuned
