#include "executor/engine/passes/strided_runs.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <set>

#include "executor/engine/ops/fused/stage.h"
#include "executor/engine/strided/stages.h"

namespace podring {
namespace {

// Groups between two places where a stage may end.
struct Piece {
  std::vector<Group> groups;
  std::vector<int> calls;
  strided::Fit fit = strided::Fit::kNone;
  bool in_lanes = false;  // Whether stages with the batch in the lanes do it well.
  bool flat = false;      // Whether each sample's part of its result is one row.
};

// Smaller maps have too few rows for a product, and are faster in the lanes. On larger ones the two
// are level with full lanes, and strided stages need less memory. That is what bounds a net with
// depthwise convolutions, so it gains sooner.
bool ConvolvesLargeMap(const Model& model, const proto::Call& call, bool lanes_idle) {
  if (!IsOneOf(call, {"conv2d"}) || !call.arguments(0).has_value()) return false;
  const auto map = ShapeOfDims(DimsOfSample(model.value(call.arguments(0).value())));
  const bool depthwise =
      map.channels >= 16 && IntegerOf(ArgumentOf(call, "groups")) == map.channels;
  const int64_t side = depthwise ? 16 : lanes_idle ? 48 : 96;
  return map.plane() >= side * side;
}

std::vector<Piece> PiecesOf(const Model& model, std::vector<Group> groups, bool lanes_idle) {
  const bool has_photos = std::ranges::any_of(model.function().calls(), [&](const auto& call) {
    return ConvolvesLargeMap(model, call, lanes_idle);
  });
  std::vector<Piece> pieces;
  for (Group& group : groups) {
    if (pieces.empty() || !model.call(group.calls.front()).joined()) pieces.emplace_back();
    std::ranges::copy(group.calls, std::back_inserter(pieces.back().calls));
    pieces.back().groups.push_back(std::move(group));
  }
  for (Piece& piece : pieces) {
    const std::optional<Match>& match = piece.groups.front().match;
    const auto& results = model.call(piece.calls.back()).results();
    piece.flat = results.empty() || results[0].dims_size() <= 2;
    const bool convolves = BaseName(model.call(piece.calls.front())).starts_with("conv");
    piece.in_lanes =
        convolves ? match && !has_photos : match || tuned::CanFuse(model, piece.calls.front());
    const bool stays = match && match->heavy && (convolves ? !has_photos : piece.flat);
    if (!stays) piece.fit = strided::FitOf(model, piece.calls);
  }
  return pieces;
}

void LeaveOutEscapingIntegers(const Model& model, std::span<Piece> pieces) {
  std::map<int, int> reads;  // By the run that the piece would begin.
  for (Piece& piece : std::views::reverse(pieces)) {
    for (const int index : std::views::reverse(piece.calls)) {
      for (const proto::Value& result : model.call(index).results()) {
        const bool escapes = model.readers(result.id()) > reads[result.id()];
        if (escapes && strided::HoldsIntegers(result)) piece.fit = strided::Fit::kNone;
      }
      for (const int id : ValuesRead(model.call(index))) ++reads[id];
    }
    if (piece.fit == strided::Fit::kNone) reads.clear();
  }
}

bool CallsForStrides(const Piece& piece) {
  return piece.fit == strided::Fit::kHeavy && !piece.in_lanes;
}

// Cheap calls between two layers in the lanes are not worth moving a batch out and back.
bool IsWorthwhile(std::span<const Piece> run) {
  return std::ranges::any_of(run, [](const Piece& piece) {
    return CallsForStrides(piece) || (!piece.flat && !piece.groups.front().match) ||
           (!piece.flat && piece.fit == strided::Fit::kHeavy);
  });
}

}  // namespace

std::vector<Group> TakeStridedRuns(const Model& model, std::vector<Group> groups, bool lanes_idle) {
  std::vector<Piece> pieces = PiecesOf(model, std::exchange(groups, {}), lanes_idle);
  LeaveOutEscapingIntegers(model, pieces);
  const bool wanted = std::ranges::any_of(pieces, CallsForStrides);
  const auto fits = [](const Piece& piece) { return piece.fit != strided::Fit::kNone; };
  for (auto first = pieces.begin(); first != pieces.end();) {
    const std::span<Piece> run(
        first, fits(*first) ? std::find_if_not(first, pieces.end(), fits) : first + 1);
    first += std::ssize(run);
    std::vector<int> calls;
    for (const Piece& piece : run) std::ranges::copy(piece.calls, std::back_inserter(calls));
    const strided::Fit fit = wanted && fits(run.front()) && IsWorthwhile(run)
                                 ? strided::FitOf(model, calls)
                                 : strided::Fit::kNone;
    if (fit == strided::Fit::kNone) {
      for (Piece& piece : run) std::ranges::move(piece.groups, std::back_inserter(groups));
      continue;
    }
    groups.push_back({.calls = std::move(calls),
                      .match = Match{.layout = Match::Layouts::kRowMajor,
                                     .heavy = fit == strided::Fit::kHeavy,
                                     .keeps_output = true},
                      .kind = Group::kStrided});
  }
  return groups;
}

void GiveEmbeddingsToStridedRuns(std::vector<Group>& groups) {
  std::set<int> read;
  for (const Group& group : groups) {
    if (group.kind == Group::kStrided) read.insert(group.inputs.begin(), group.inputs.end());
  }
  for (Group& group : groups) {
    if (group.match && group.match->layout == Match::Layouts::kRowsToLanes &&
        read.contains(group.outputs.front())) {
      group.match->layout = Match::Layouts::kRowMajor;
    }
  }
}

}  // namespace podring
