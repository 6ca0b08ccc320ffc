#include "formats/onnx/ops/normalisation.h"

#include "formats/common/activations.h"
#include "formats/common/movement.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

float epsilon_of(const Layer& layer) {
  return layer.number("epsilon", 1e-5F);
}

Term per_channel(const Layer& layer, int input, int rank) {
  return {layer.graph, along_axis(layer.graph, layer.floats(input).value, std::min(rank - 1, 1), rank)};
}

void batch_norm(Layer& layer) {
  const auto vector = [&](int input) { return per_channel(layer, input, layer.rank(0)); };
  const Term factor = vector(1) * (vector(4) + epsilon_of(layer)).apply(ScalarOp::Rsqrt);
  layer.emit(layer.floats(0) * factor + (vector(2) - vector(3) * factor));
}

std::string unsupported_batch_norm(const FileNode& node) {
  const bool gives_statistics = node.outputs.size() > 1 && node.outputs[1] != kOmitted;
  if (node.has_integer_other_than("training_mode", 0) || gives_statistics) return "training mode";
  return node.has_integer_other_than("spatial", 1) ? "statistics for each pixel" : "";
}

/// Before opset 21, GroupNormalization had a scale and a bias for each group.
void group_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0);
  const Index channels = extent_between(shape, 1, 2), groups = layer.integer("num_groups");
  require(groups > 0 && channels % groups == 0, "{} groups don't divide {} channels", groups, channels);
  const ValueId chunks = normalise_groups(graph, layer.floats(0).value, groups, epsilon_of(layer), true);
  const Term y{graph, element_count(layer.shape(1)) == channels ? graph.reshape(chunks, shape) : chunks};
  const int rank = graph.rank(y.value);
  layer.emit(graph.reshape((y * per_channel(layer, 1, rank) + per_channel(layer, 2, rank)).value, shape));
}

bool is_same_for_all_channels(const Layer& layer, int input, float value) {
  const ConstantPtr constant = layer.graph.graph().constant(layer.floats(input).value);
  return constant && std::ranges::count(constant->tensor().floats(), value) == extent_between(layer.shape(0), 1, 2) &&
         element_count(layer.shape(input)) == extent_between(layer.shape(0), 1, 2);
}

void instance_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int rank = layer.rank(0);
  const Term y{graph, graph.normalize(layer.floats(0).value, {2, rank, epsilon_of(layer), true})};
  // PyTorch writes a group norm as one of these that neither scales nor shifts, between two reshapes.
  const bool is_bare = is_same_for_all_channels(layer, 1, 1) && is_same_for_all_channels(layer, 2, 0);
  layer.emit(is_bare ? y : y * per_channel(layer, 1, rank) + per_channel(layer, 2, rank));
}

template <bool subtract_mean>
void layer_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Term x = layer.floats(0);
  const int first = layer.axis(-1);
  const Term y{graph, graph.normalize(x.value, {first, layer.rank(0), epsilon_of(layer), subtract_mean})};
  layer.emit(scaled_and_shifted(layer, y, 1, 2));
  if (layer.output_count() == 1) return;

  std::vector<int> axes = all_axes(layer.rank(0));
  axes.erase(axes.begin(), axes.begin() + first);
  const auto mean = [&](const Term& values) {
    return Term{graph, graph.reduce(values.value, Reduce::Kind::Mean, axes)};
  };
  if (subtract_mean) layer.emit(mean(x), ElementType::Float32);
  const Term variance = mean((subtract_mean ? x - mean(x) : x).apply(ScalarOp::Square));
  layer.emit((variance + epsilon_of(layer)).apply(ScalarOp::Rsqrt), ElementType::Float32);
}

void mean_variance_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  std::vector<int> axes =
      resolve_axes(layer.has("axes") ? layer.integers("axes") : std::vector<Index>{0, 2, 3}, layer.rank(0));
  if (axes.empty()) axes = all_axes(layer.rank(0));
  const auto mean = [&](const Term& values) {
    return Term{graph, graph.reduce(values.value, Reduce::Kind::Mean, axes)};
  };
  const Term centred = layer.floats(0) - mean(layer.floats(0));
  layer.emit(centred / (mean(centred.apply(ScalarOp::Square)).apply(ScalarOp::Sqrt) + layer.number("epsilon", 1e-9F)));
}

void unit_length(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Index p = layer.integer("p", 2);
  require(p == 1 || p == 2, "its p is {}, not 1 or 2", p);
  const Term x = layer.floats(0);
  const Term sum{graph, graph.reduce(x.apply(p == 1 ? ScalarOp::Abs : ScalarOp::Square).value, Reduce::Kind::Sum,
                                     {layer.axis(-1)})};
  layer.emit(sum.select(x / (p == 1 ? sum : sum.apply(ScalarOp::Sqrt)), x.number(0)));
}

void local_response_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = layer.shape(0);
  const Index pixels = extent_between(shape, 2, layer.rank(0));
  const Term x{graph,
               graph.reshape(layer.floats(0).value, shape.size() == 4 ? shape : Shape{shape[0], shape[1], pixels, 1})};
  const Term base =
      local_mean_square(x, layer.integer("size"), false) * layer.number("alpha", 1e-4F) + layer.number("bias", 1);
  layer.emit(graph.reshape((x * base.apply(ScalarOp::Power, -layer.number("beta", 0.75F))).value, shape));
}

Term softmax_along(const Term& x, int axis) {
  return {x.graph, x.graph.softmax(x.value, axis)};
}

Term hardmax_along(const Term& x, int axis) {
  GraphBuilder& graph = x.graph;
  const Term position{graph, positions_along(graph, graph.shape(x.value)[axis], axis, graph.rank(x.value))};
  return position.apply(ScalarOp::Equal, Term{graph, graph.arg_reduce(x.value, axis, true)});
}

/// Before opset 13, all axes from `axis` on count as one.
template <Term (*function)(const Term&, int)>
void along_lines(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const bool flattens = layer.integer("opset", layer.node.opset) < 13;
  const int axis = layer.axis(flattens && layer.rank(0) > 1 ? 1 : -1);
  const Shape shape = layer.shape(0);
  Shape lines = shape;
  if (flattens) {
    lines.resize(axis + 1);
    lines[axis] = extent_between(shape, axis, layer.rank(0));
  }
  layer.emit(graph.reshape(function({graph, graph.reshape(layer.floats(0).value, lines)}, axis).value, shape));
}

constexpr Operator kNormalisationOps[] = {
    {"BatchNormalization", batch_norm, "Not in training mode.", unsupported_batch_norm},
    {"InstanceNormalization", instance_norm},
    {"GroupNormalization", group_norm},
    {"LayerNormalization", layer_norm<true>},
    {"RMSNormalization", layer_norm<false>},
    {"SimplifiedLayerNormalization", layer_norm<false>, "ONNX Runtime's name for RMSNormalization."},
    {"MeanVarianceNormalization", mean_variance_norm},
    {"LpNormalization", unit_length},
    {"LRN", local_response_norm},
    {"Softmax", along_lines<softmax_along>},
    {"LogSoftmax", along_lines<log_softmax>},
    {"Hardmax", along_lines<hardmax_along>},
};

}  // namespace

Term scaled_and_shifted(const Layer& layer, const Term& x, int gamma, int beta) {
  const Term scaled = layer.has_input(gamma) ? x * layer.floats(gamma) : x;
  return beta >= 0 && layer.has_input(beta) ? scaled + layer.floats(beta) : scaled;
}

Family normalisation_family() {
  return {"Normalisation", kNormalisationOps};
}

}  // namespace runner::from_onnx
