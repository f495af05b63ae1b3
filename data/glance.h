// What a source's first samples say about its columns, where their names and types do not.
#pragma once

#include <span>
#include <vector>

#include "data/formats/source.h"

namespace podring {

// The values of the first few samples, as [sample][value]. None if they cannot be read, which is
// for the reading proper to report.
std::vector<float> FirstValues(const Source& source, const std::vector<int>& columns,
                               int64_t most_samples = 256);

// Those of the `candidates` that plainly just number the rows: an "id" or "index" whose values all
// differ, and any named column that counts up from 0 or 1.
std::vector<int> FindRowNumbers(const Source& source, std::span<const int> candidates);

struct PixelEvidence {
  bool pixels = false;  // Whether they are so plainly bytes of images that they may be scaled.
  bool square = false;  // Whether they are an image's rows.
};

// Of flat samples. Pixels are many, and have no names or else numbered ones.
PixelEvidence LookForPixels(const Source& source, const std::vector<int>& columns);

// Fills in what the entry says of labels.
void SummarizeLabels(const Source& source, const std::vector<int>& columns,
                     proto::Catalog::Entry& entry);

}  // namespace podring
