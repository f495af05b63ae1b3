#include "executor/engine/optim/table_optimizer.h"

#include <algorithm>

#include "executor/engine/row_gradients.h"

namespace podring {

TableOptimizer::TableOptimizer(std::span<const Table> tables, const kernels::Table& kernels,
                               Arena& arena, Workers& workers)
    : kernels_(kernels), workers_(workers), sources_(tables.begin(), tables.end()) {
  const auto stamps_of = [](const Table& table) {
    return table.rule->moves_idle_rows() ? table.variable->dims[0] : 0;
  };
  int64_t count = 0;
  for (const Table& table : tables) count += stamps_of(table);
  stamps_ = arena.Allocate(count);
  for (float* next = stamps_.data(); const Table& table : tables) {
    tables_.push_back(
        {.rows = table.rows,
         .dim = table.variable->dims[1],
         .stamps = stamps_of(table) > 0 ? next : nullptr,
         .rule = &windows_.try_emplace(table.rule, *table.rule).first->second.rule()});
    next += stamps_of(table);
  }
}

void TableOptimizer::Seek(int64_t steps, bool has_stamps) {
  for (auto& [rule, window] : windows_) window.Seek(steps);
  for (size_t i = 0; i < tables_.size() && !has_stamps; ++i) {
    if (tables_[i].stamps == nullptr) continue;
    std::fill_n(tables_[i].stamps, sources_[i].variable->dims[0], tables_[i].rule->steps);
  }
}

double TableOptimizer::SquaredNorm(SummedRows rows) const {
  double sum = 0;
  for (const uint32_t offset : rows.offsets) {
    const float* row = rows.lists + offset;
    const double norm = kernels_.gradient_norm(row + kRowKeyFloats, tables_[TableOfRow(row)].dim);
    sum += norm * norm;
  }
  return sum;
}

void TableOptimizer::Step(int64_t step, float scale, SummedRows rows) {
  if (tables_.empty()) return;
  for (auto& [rule, window] : windows_) window.Begin(rule->ArgsAt(step, scale, /*for_table=*/true));
  workers_.Run([&](int part) {
    const Range share = Range{.end = std::ssize(rows.offsets)}.Part(part, workers_.parts());
    kernels_.update_rows({.tables = tables_.data(),
                          .gradients = rows.lists,
                          .offsets = rows.offsets.data() + share.begin,
                          .count = share.size()});
  });
  for (auto& [rule, window] : windows_) {
    window.End();
    if (window.rule().steps < window.length() && (step + 1) % rule->steps_per_epoch() != 0)
      continue;
    for (size_t i = 0; i < tables_.size(); ++i) {
      if (sources_[i].rule == rule && tables_[i].stamps != nullptr) Settle(i);
    }
    window.Seek(step + 1);
  }
}

// Calls visit(stamp, floats) for each run of rows with one stamp, within these floats of a table.
template <typename F>
void TableOptimizer::ForEachRun(size_t table, Range floats, const F& visit) const {
  const auto& [rows, dim, stamps, rule] = tables_[table];
  for (int64_t first = floats.begin, row = first / dim; first < floats.end; first = row * dim) {
    const float stamp = stamps[row];
    while (row * dim < floats.end && stamps[row] == stamp) ++row;
    visit(static_cast<int>(stamp), Range{.begin = first, .end = std::min(row * dim, floats.end)});
  }
}

void TableOptimizer::Settle(size_t table) {
  const kernels::Embeddings& own = tables_[table];
  workers_.Run([&](int part) {
    const Range rows = Range{.end = sources_[table].variable->dims[0]}.Part(part, workers_.parts());
    ForEachRun(table, {.begin = rows.begin * own.dim, .end = rows.end * own.dim},
               [&](int stamp, Range run) { kernels_.catch_up(own, stamp, run.begin, run.size()); });
    std::fill(own.stamps + rows.begin, own.stamps + rows.end, 0.0F);
  });
}

// Calls visit(table, stamp, floats, place) for each run of lagging rows in this range of the state.
// `floats` are within the table, and `place` is where they begin within the range.
template <typename F>
void TableOptimizer::ForEachLaggingRun(Range range, const F& visit) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (tables_[i].stamps == nullptr || tables_[i].rule->steps == 0) continue;
    const Range place = sources_[i].variable->range;
    const Range within = {.begin = std::max(range.begin, place.begin) - place.begin,
                          .end = std::min(range.end, place.end) - place.begin};
    ForEachRun(i, within, [&](int stamp, Range run) {
      visit(tables_[i], stamp, run, place.begin + run.begin - range.begin);
    });
  }
}

void TableOptimizer::CatchUpCopy(Range range, float* floats) const {
  ForEachLaggingRun(range, [&](const kernels::Embeddings& table, int stamp, Range run, int64_t at) {
    kernels_.read_current(table, stamp, run.begin, run.size(), floats + at);
  });
}

void TableOptimizer::CatchUpCopy(Range range, kernels::Optimized copy) const {
  ForEachLaggingRun(range, [&](kernels::Embeddings table, int stamp, Range run, int64_t at) {
    table.rows = {.weights = copy.weights + at,
                  .mean = copy.mean != nullptr ? copy.mean + at : nullptr,
                  .square = copy.square != nullptr ? copy.square + at : nullptr};
    kernels_.catch_up(table, stamp, 0, run.size());
  });
}

}  // namespace podring
