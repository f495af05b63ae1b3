#include "executor/engine/optim/rate_schedule.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>

namespace podring {
namespace {

// Half a cosine wave from `from` to `to`, which takes `length` steps.
double Anneal(double from, double to, double step, double length) {
  if (step <= 0) return from;
  return to + (from - to) / 2 * (1 + std::cos(std::numbers::pi * step / length));
}

// With OneCycleLR's defaults.
double OneCycle(double step, double warmup, double steps) {
  constexpr double kRisingShare = 0.3;
  constexpr double kFirst = 1.0 / 25;
  constexpr double kLast = kFirst / 1e4;
  const double peak = (warmup > 0 ? warmup : kRisingShare * steps) - 1;
  return step < peak ? Anneal(kFirst, 1, step, peak)
                     : Anneal(1, kLast, step - peak, steps - 1 - peak);
}

}  // namespace

RateSchedule::RateSchedule(const proto::TrainingSpec& training, int64_t steps_per_epoch)
    : spec_(training.schedule()),
      steps_per_epoch_(steps_per_epoch),
      steps_(steps_per_epoch * training.epochs()),
      earlier_steps_(steps_per_epoch * training.origin().scheduled_epochs()) {}

double RateSchedule::FactorAt(int64_t step) const {
  step += earlier_steps_;
  const auto now = static_cast<double>(step);
  const auto steps = static_cast<double>(steps_);
  const double warmup = std::round(spec_.warmup_epochs() * steps_per_epoch_);
  const double ramp = now < warmup ? (now + 1) / warmup : 1;
  switch (spec_.kind()) {
    case proto::ScheduleSpec::STEP: {
      const int64_t decays = step / steps_per_epoch_ / std::max(spec_.step_epochs(), 1);
      return ramp * std::pow(spec_.gamma(), decays);
    }
    case proto::ScheduleSpec::COSINE:
      return ramp * Anneal(1, 0, now - warmup, steps - warmup);
    case proto::ScheduleSpec::ONE_CYCLE:
      return OneCycle(now, warmup, steps);
    default:
      return ramp;
  }
}

double ValueAt(const proto::Curve& curve, int64_t step, double otherwise) {
  const auto& points = curve.points();
  const auto next = std::ranges::upper_bound(points, step, {}, &proto::Curve::Point::step);
  if (next == points.begin()) return otherwise;
  const proto::Curve::Point& last = *std::prev(next);
  if (next == points.end()) return last.value();
  const auto from = static_cast<double>(last.step());
  return std::lerp(last.value(), next->value(), (step - from) / (next->step() - from));
}

}  // namespace podring
