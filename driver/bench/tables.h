// The results as plain text, which the terminal and the page both show.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "driver/bench/results.h"

namespace podring::bench {

struct ResultTable {
  enum class Topic { kSetting, kRead, kAllReduce, kPeak, kTraining, kAccuracy, kRecovery };

  Topic topic = Topic::kSetting;
  std::string title;
  std::vector<std::vector<std::string>> rows;  // But for the setting, the first is the head.
  int text_columns = 1;                        // The rest hold numbers.
  std::string remark;
};

// The setting, and one for each part that was measured.
std::vector<ResultTable> Tables(const Results& results);

std::string Figure(double value);  // With three digits or more, and no exponent.
std::string Percent(double share);
std::string SizeText(int64_t bytes);

}  // namespace podring::bench
