// Fourier transforms, as matrix products, and their windows and filters.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/common/products.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

void fourier(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int rank = layer.rank(0);
  const int axis = resolve_axis(
      layer.has_input(2) ? layer.input_integer(2) : layer.integer("axis", layer.node.opset < 20 ? 1 : -2), rank);
  const Index given = layer.shape(0)[axis], parts = layer.shape(0).back();
  const bool inverse = layer.flag("inverse"), one_sided = layer.flag("onesided"), to_real = inverse && one_sided;
  const Index length = layer.has_input(1) ? layer.input_integer(1) : to_real ? 2 * (given - 1) : given;
  require(axis < rank - 1 && (parts == 1 || parts == 2) && length > 0,
          "its axis or its length doesn't suit its signal");
  const Index samples = std::min(given, to_real ? length / 2 + 1 : length),
              bins = one_sided && !inverse ? length / 2 + 1 : length;

  ValueId matrix = fourier_matrix(graph, length, samples, parts, bins, inverse);
  if (inverse) {
    // In half a spectrum, each bin but the two ends stands for its mirror image too.
    const auto share = [&](Index bin) {
      return (to_real && bin > 0 && 2 * bin < length ? 2.0 : 1.0) / static_cast<double>(length);
    };
    matrix = graph.apply(ScalarOp::Multiply, {graph.slice(matrix, 3, 0, to_real ? 1 : 2),
                                              generate(graph, {DType::Float32, {samples, 1, 1, 1}}, share)});
  }
  const ValueId x = move_axis(graph, graph.slice(layer.floats(0).value, axis, 0, samples), axis, -2);
  Shape shape = graph.shape(x);
  shape[rank - 2] = bins;
  shape[rank - 1] = to_real ? 1 : 2;
  const ValueId y = graph.matmul(reshape(graph, x, {-1, samples * parts}),
                                 graph.reshape(matrix, {samples * parts, bins * shape.back()}));
  layer.emit(move_axis(graph, graph.reshape(y, shape), -2, axis));
}

void short_time_fourier(Layer& layer) {
  const ValueId window =
      layer.has_input(2) ? layer.floats(2).value : filled(layer.graph, {DType::Float32, {layer.input_integer(3)}}, 1);
  layer.emit(fourier_of_frames(layer.graph, layer.floats(0).value, layer.input_integer(1), window,
                               layer.flag("onesided", true)));
}

void emit_cosine_window(Layer& layer, double constant, double first, double second) {
  const Index size = layer.input_integer(0);
  const double step = 2 * std::numbers::pi / static_cast<double>(layer.flag("periodic", true) ? size : size - 1);
  const auto weight = [&](Index i) {
    const double angle = step * static_cast<double>(i);
    return constant - first * std::cos(angle) + second * std::cos(2 * angle);
  };
  layer.emit(generate(layer.graph, {DType::Float32, {size}}, weight),
             layer.stated_type("output_datatype", ElementType::Float32));
}

void hann_window(Layer& layer) {
  emit_cosine_window(layer, 0.5, 0.5, 0);
}

void hamming_window(Layer& layer) {
  const bool early = layer.node.opset < 29;
  emit_cosine_window(layer, layer.number("alpha", early ? 25.0F / 46 : 0.54F),
                     layer.number("beta", early ? 21.0F / 46 : 0.46F), 0);
}

void blackman_window(Layer& layer) {
  emit_cosine_window(layer, 0.42, 0.5, 0.08);
}

/// Triangles whose corners are whole bins, evenly spaced in mels.
void mel_filters(Layer& layer) {
  const Index filters = layer.input_integer(0), length = layer.input_integer(1);
  const double rate = layer.input_number(2), low = std::log1p(layer.input_number(3) / 700),
               high = std::log1p(layer.input_number(4) / 700);
  const auto corner = [&](Index index) {
    const double hertz =
        700 * std::expm1(low + (high - low) * static_cast<double>(index) / static_cast<double>(filters + 2));
    return std::floor(static_cast<double>(length + 1) * hertz / rate);
  };
  const ValueId y = generate(layer.graph, {DType::Float32, {length / 2 + 1, filters}}, [&](Index i) {
    const Index row = i / filters, filter = i % filters;
    const auto bin = static_cast<double>(row);
    const double peak = corner(filter + 1), foot = corner(bin < peak ? filter : filter + 2);
    return bin == peak ? 1 : foot == peak ? 0 : std::max((bin - foot) / (peak - foot), 0.0);
  });
  layer.emit(y, layer.stated_type("output_datatype", ElementType::Float32));
}

constexpr Operator kSignalOps[] = {
    {"DFT", fourier, "As a matrix product, which limits its length to a few thousand."},
    {"STFT", short_time_fourier},
    {"HannWindow", hann_window},
    {"HammingWindow", hamming_window},
    {"BlackmanWindow", blackman_window},
    {"MelWeightMatrix", mel_filters},
};

}  // namespace

Family signal_family() {
  return {"Signals", kSignalOps};
}

}  // namespace runner::from_onnx
