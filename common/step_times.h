#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "proto/control.pb.h"

namespace podring {

inline void AddStepTimes(const proto::StepTimes& more, proto::StepTimes& times) {
  times.set_steps(times.steps() + more.steps());
  times.set_data(times.data() + more.data());
  times.set_compute(times.compute() + more.compute());
  times.set_communication(times.communication() + more.communication());
  times.set_waiting(times.waiting() + more.waiting());
}

// The seconds of all the steps, by the name of each part.
inline std::array<std::pair<std::string_view, double>, 4> PartsOf(const proto::StepTimes& times) {
  return {{{"data", times.data()},
           {"compute", times.compute()},
           {"communication", times.communication()},
           {"waiting", times.waiting()}}};
}

}  // namespace podring
