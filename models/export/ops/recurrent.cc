// LSTM, GRU and plain recurrent layers and cells.
#include "models/export/call.h"

namespace podring::onnx {
namespace {

std::string_view KindOf(const Call& c) { return c.Has("kind") ? c.Text("kind") : c.name(); }

std::string_view OperatorOf(const Call& c) {
  return KindOf(c).starts_with("lstm") ? "LSTM" : KindOf(c).starts_with("gru") ? "GRU" : "RNN";
}

// Joins one weight or bias of each direction, with the gates in ONNX's order.
Tensor StackGates(Builder& b, const Call& c, const Tensors& by_direction, int64_t hidden) {
  // PyTorch has input, forget, cell, output; and reset, update, new.
  const Ints gates = OperatorOf(c) == "LSTM"  ? Ints{0, 3, 1, 2}
                     : OperatorOf(c) == "GRU" ? Ints{1, 0, 2}
                                              : Ints{0};
  Tensors stacked;
  for (const Tensor& whole : by_direction) {
    Tensors parts;
    for (const int64_t gate : gates) {
      parts.push_back(b.Slice(whole, 0, {gate * hidden}, {(gate + 1) * hidden}));
    }
    stacked.push_back(b.Op("Unsqueeze", {b.Concat(parts, 0), Ints{0}}));
  }
  return b.Concat(stacked, 0);
}

// `parameters` has for each direction w_ih and w_hh, and then any b_ih and b_hh. `x` is
// [time, batch, features], and each state [direction, batch, hidden]. Returns the outputs as
// [time, direction, batch, hidden], and then the last states.
Tensors RecurrentLayer(Builder& b, const Call& c, const Tensor& x, const Tensors& states,
                       const std::vector<Tensors>& parameters, const Tensor& lengths = {}) {
  const int64_t hidden = parameters.at(0).at(1).dims.at(1).Fixed();
  const auto stacked = [&](int place) {
    Tensors by_direction;
    for (const Tensors& direction : parameters) by_direction.push_back(direction.at(place));
    return StackGates(b, c, by_direction, hidden);
  };
  const Tensor biases = parameters[0].size() > 2 ? b.Concat({stacked(2), stacked(3)}, 1) : Tensor();
  Inputs inputs = {x, stacked(0), stacked(1), biases, lengths};
  inputs.insert(inputs.end(), states.begin(), states.end());
  Attributes attributes = {{"hidden_size", hidden},
                           {"direction", parameters.size() == 2 ? "bidirectional" : "forward"}};
  if (OperatorOf(c) == "GRU") attributes.push_back({"linear_before_reset", 1});
  if (KindOf(c).starts_with("rnn_relu")) {
    attributes.push_back({"activations", std::vector<std::string>(parameters.size(), "Relu")});
  }
  return b.Op(1 + static_cast<int>(states.size()), OperatorOf(c), inputs, attributes);
}

Tensors FirstStates(const Call& c) {
  return c.Arg("hx").has_list() ? c.List("hx") : Tensors{c.Get("hx")};
}

Tensors Recurrent(Builder& b, const Call& c) {
  Require(!c.Has("batch_sizes"), "it takes a packed sequence");
  Require(!c.Flag("train") || c.Real("dropout") == 0, "it is random even in evaluation");
  const int64_t layers = c.Int("num_layers");
  const int64_t directions = c.Flag("bidirectional") ? 2 : 1;
  const int64_t each = c.Flag("has_biases") ? 4 : 2;
  const Tensors parameters = c.List("params");
  Require(layers <= std::ssize(parameters) && std::ssize(parameters) == layers * directions * each,
          "it has a proj_size");

  const bool packed = c.Has("lengths");
  const Ints time_first = packed || c.Flag("batch_first") ? Ints{1, 0, 2} : Ints{0, 1, 2};
  Tensor lengths;
  if (packed) {
    const auto steps = static_cast<double>(c.Self().dims.at(1).Fixed());
    lengths = b.Cast(b.Op("Clip", {c.Get("lengths"), 1.0, steps}), Dtype::kInt32);
  }
  const Tensors first_states = FirstStates(c);
  std::vector<Tensors> last_states(first_states.size());
  Tensor x = b.Transpose(c.Self(), time_first);
  for (int64_t first = 0; first < layers * directions; first += directions) {
    Tensors states;
    for (const Tensor& all : first_states) {
      states.push_back(b.Slice(all, 0, {first}, {first + directions}));
    }
    std::vector<Tensors> own;
    for (const int64_t direction : Sequence(first, first + directions)) {
      own.emplace_back(&parameters[direction * each], &parameters[direction * each] + each);
    }
    const Tensors results = RecurrentLayer(b, c, x, states, own, lengths);
    x = b.Op("Reshape", {b.Transpose(results[0], {0, 2, 1, 3}), Ints{0, 0, -1}});
    for (size_t i = 0; i < states.size(); ++i) last_states[i].push_back(results[i + 1]);
  }
  Tensors results = {b.Transpose(x, time_first)};
  for (const Tensors& by_layer : last_states) results.push_back(b.Concat(by_layer, 0));
  for (size_t i = 0; packed && i < first_states.size(); ++i) {
    const Tensor is_empty = b.Op("Unsqueeze", {b.Op("Less", {c.Get("lengths"), 1.0}), Ints{1}});
    results[i + 1] = b.Op("Where", {is_empty, first_states[i], results[i + 1]});
  }
  return results;
}

// One step of one layer.
Tensors RecurrentCell(Builder& b, const Call& c) {
  Tensors states = FirstStates(c);
  for (Tensor& state : states) state = b.Op("Unsqueeze", {state, Ints{0}});
  Tensors parameters = {c.Get("w_ih"), c.Get("w_hh")};
  Require(c.Has("b_ih") == c.Has("b_hh"), "it has only one of its two biases");
  if (c.Has("b_ih")) parameters.insert(parameters.end(), {c.Get("b_ih"), c.Get("b_hh")});
  const Tensors results =
      RecurrentLayer(b, c, b.Op("Unsqueeze", {c.Self(), Ints{0}}), states, {parameters});
  for (size_t i = 0; i < states.size(); ++i) states[i] = b.Op("Squeeze", {results[i + 1], Ints{0}});
  return states;
}

constexpr Operation kRecurrentOps[] = {
    {"lstm gru rnn_tanh rnn_relu packed_rnn", Recurrent},
    {"lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", RecurrentCell},
};

}  // namespace

Operations RecurrentOps() { return kRecurrentOps; }

}  // namespace podring::onnx
