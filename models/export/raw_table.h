// A table's encodings as ONNX operators, with an input for each of its columns.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/export/builder.h"
#include "proto/schema.pb.h"

namespace podring::onnx {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr int kMlOpset = 3;

class RawTable {
 public:
  RawTable(Builder& builder, const proto::Schema& schema);

  // One of the model's inputs, from its columns.
  Tensor InputOf(int index, const proto::Value& input);

  // The columns that were needed, in words.
  std::string Describe() const;

 private:
  Tensor Column(const std::string& name, Dtype dtype, int64_t width);
  Tensor Encode(const proto::Encoding& encoding, Dtype wanted, int64_t width);
  Tensor Categories(const proto::Encoding& encoding);

  Builder& b_;
  const proto::Schema& schema_;
  std::map<std::string, const proto::Encoding*> encodings_;  // By the column that each gives.
  std::map<std::string, int64_t> items_;                     // Of the columns that are vectors.
  std::map<std::string, Tensor> columns_;
  std::vector<std::string> forms_;
};

}  // namespace podring::onnx
