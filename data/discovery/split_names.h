// What a file's or folder's name says of its part in a dataset.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "storage/storage.h"

namespace podring {

enum class SplitRole : uint8_t { kNone, kTrain, kTest, kValidation };

// Goes by whole words in any case: "mnist_Train.csv", "train2017" and "TrainingSet" are for
// training, and "strains.csv" is not.
SplitRole RoleOf(std::string_view name);

// A folder's entries, by the splits that their names speak of.
struct NamedSplits {
  std::vector<storage::Entry> train;
  std::vector<storage::Entry> test;
  std::vector<storage::Entry> validation;  // Only beside a test split. Otherwise it is that.
  std::vector<storage::Entry> others;
};

NamedSplits SortBySplit(const std::vector<storage::Entry>& listing);

// What another split beside a training split of this name may be called, the likeliest first.
std::vector<std::string> NamesBeside(std::string_view name, SplitRole role);

// As "images.tar.gz" is.
bool IsArchive(const storage::Entry& entry);

// Whether it is hidden, a marker, or the kind of note that comes with a dataset.
bool IsAside(const storage::Entry& entry);

// The 8 in "train-00003-of-00008.parquet", or 0.
int ShardCountIn(std::string_view name);

}  // namespace podring
