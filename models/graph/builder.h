#pragma once

#include <string>

#include "common/shape.h"
#include "proto/graph.pb.h"

namespace podring {

// Appends nodes to a graph. Each method takes the values that the node reads and returns the one
// that it produces. Nothing is checked until Model::Create.
class GraphBuilder {
 public:
  struct Window {
    int size = 1;
    int stride = 1;
    int padding = 0;
  };
  enum class Bias : bool { kNo, kYes };

  static constexpr int kInput = 0;

  explicit GraphBuilder(const Shape& input);

  int Conv(const std::string& name, int x, int channels, Window window, Bias bias = Bias::kYes);
  int Linear(const std::string& name, int x, int features, Bias bias = Bias::kYes);
  int BatchNorm(const std::string& name, int x);
  int Relu(int x);
  int MaxPool(int x, Window window);
  int GlobalAveragePool(int x);
  int Add(int x, int y);
  int Dropout(int x, double probability);

  // A node of any kind, which the caller fills in. Its value is then last_value().
  proto::Node& Append(const std::string& name, int x);
  int last_value() const { return graph_.nodes_size(); }

  const proto::Graph& graph() const { return graph_; }

 private:
  proto::Node& AppendWithWeights(const std::string& name, int x, Bias bias);

  proto::Graph graph_;
};

}  // namespace podring
