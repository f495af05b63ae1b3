// Some columns of a table, each with one type in all of its rows, so that they can be written anew.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "data/formats/source.h"

namespace podring {

class TypedColumns {
 public:
  // The source and its description must outlive it. If it `parses`, text that stands for numbers
  // or lists becomes those. Dates stay text, which keeps whichever order they are in.
  static absl::StatusOr<TypedColumns> Create(const Source& source, const Description& description,
                                             std::vector<int> places, bool parses);

  // Widens the types to hold a piece, and returns its rows. From any thread.
  absl::StatusOr<int64_t> Survey(int64_t piece);

  // With names and types, and without rows. Before any survey it has no columns.
  const RawBatch& types() const { return types_; }
  void set_types(RawBatch types) { types_ = std::move(types); }

  // In those types.
  absl::Status Scan(int64_t piece, RawSink sink) const;

 private:
  TypedColumns(const Source& source, const Description& description, std::vector<int> places,
               bool parses)
      : source_(&source), description_(&description), places_(std::move(places)), parses_(parses) {}

  absl::Status Parse(int64_t piece, const RawBatch* types, RawSink sink) const;

  const Source* source_;
  const Description* description_;
  std::vector<int> places_;
  bool parses_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  RawBatch types_;
};

// Makes each of `types` hold the values of its column in `more` too.
void WidenTypes(const RawBatch& more, RawBatch& types);

}  // namespace podring
