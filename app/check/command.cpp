#include <algorithm>

#include "app/check/test_case.h"
#include "app/check/verdict.h"
#include "app/commands.h"
#include "app/log.h"
#include "app/output/input_guard.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/stopwatch.h"
#include "core/builder/builder.h"
#include "core/reference/reference.h"
#include "runtime/engine/session.h"
#include "tasks/files/file.h"
#include "tasks/verify/compare.h"

namespace runner {
namespace {

/// A model and its inputs, on the device that is being checked.
struct Subject {
  ModelPtr model;
  Engine& engine;
  std::span<const Tensor> inputs;

  std::vector<Tensor> on_host(std::span<const std::string> names) const {
    HostEvaluator host;
    return model->run(host, inputs, names).outputs;
  }
};

bool computes_in_int8(const Subject& subject) {
  if (subject.engine.target().int8_activations) return true;
  GraphBuilder builder;
  std::vector<ValueId> inputs;
  for (const Tensor& input : subject.inputs) inputs.push_back(builder.input(input.type()));
  const RunTimeValues run_time{subject.engine, subject.inputs};
  subject.model->trace(builder, inputs, {}, &run_time);
  const Graph& graph = builder.graph();
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return is_one_of<Convolution, MatMul>(node.op) && graph.dtype(node.inputs.front()) == DType::Int8;
  });
}

Tolerance choose_tolerance(const Options& options, const Subject& subject) {
  const CheckFlags& flags = options.check;
  Tolerance tolerance = flags.absolute_tolerance || flags.relative_tolerance
                            ? Tolerance{.absolute = flags.absolute_tolerance.value_or(0),
                                        .relative = flags.relative_tolerance.value_or(0)}
                            : default_tolerance(subject.engine.target().precision, computes_in_int8(subject));
  tolerance.allow_nonfinite = options.results.allow_nonfinite;
  return tolerance;
}

/// The part of a result that an expectation speaks of, in its order.
Tensor as_expected(Tensor result, AxisOrder order, const Expectation& expectation) {
  const Shape shape = result.shape();
  if (expectation.channels_last && order == AxisOrder::Nchw && shape.size() == 4) {
    result = reference(Permute{{0, 2, 3, 1}}, std::array{result},
                       {result.dtype(), {shape[0], shape[2], shape[3], shape[1]}});
  }
  if (expectation.stride == 1) return result;
  const Index count = (result.size() + expectation.stride - 1) / expectation.stride;
  return reference(Strided{0, {expectation.stride}}, std::array{result}, {result.dtype(), {count}});
}

void compare_outputs(const Subject& subject, std::span<const Expectation> expectations, const Tolerance& tolerance,
                     Verdict& verdict) {
  std::vector<const Expectation*> usable;
  std::vector<std::string> names;
  for (const Expectation& expectation : expectations) {
    if (expectation.values) {
      usable.push_back(&expectation);
      names.push_back(expectation.name);
    } else {
      verdict.findings.push_back({expectation.name, false, expectation.problem});
    }
  }
  Index compared = 0;
  if (!usable.empty()) {
    Session session(subject.model, subject.engine, names);
    const auto [outputs, trace] = session.run(subject.inputs);
    for (std::size_t i = 0; i < usable.size(); ++i) {
      const Tensor got = as_expected(outputs[i], trace.output_orders[i], *usable[i]);
      verdict.findings.push_back(compare(names[i], got, *usable[i]->values, tolerance));
      compared += got.size();
    }
    verdict.findings.push_back(compare_runs(outputs, session.run(subject.inputs).outputs));
  }
  if (compared == 0) verdict.findings.push_back({"coverage", false, "no value was compared"});
}

/// Compares every layer's results with the host's, in the model's order, up to the first that differs.
Finding compare_layers(const Subject& subject, Tolerance tolerance, Verdict& verdict) {
  std::vector<std::string> names;
  std::vector<const ModelLayer*> layers;
  const std::vector<ModelLayer>& all = subject.model->summary().layers;
  const auto makes_a_list = [](const ModelLayer& layer) { return layer.type.starts_with("TensorArray"); };
  const bool has_lists = std::ranges::any_of(all, makes_a_list);
  for (const ModelLayer& layer : all) {
    const bool may_pass_a_list = has_lists && (layer.type == "While" || layer.type == "If" || layer.type == "Identity");
    if (layer.in_subgraph || !layer.is_needed || layer.type == "Const" || makes_a_list(layer) || may_pass_a_list)
      continue;
    names.insert(names.end(), layer.outputs.begin(), layer.outputs.end());
    layers.resize(names.size(), &layer);
  }
  // Inside a network, masks hold infinities, and a channel that is nearly all zeros has its neighbours' errors.
  tolerance.allow_nonfinite = true;
  tolerance.local_scale = false;
  const std::vector<Tensor> got = Session(subject.model, subject.engine, names).run(subject.inputs).outputs;
  const std::vector<Tensor> expected = subject.on_host(names);
  for (std::size_t i = 0; i < names.size(); ++i) {
    Finding finding = compare("layers", got[i], expected[i], tolerance);
    if (finding.passed) continue;
    verdict.first_divergence = layers[i]->name;
    finding.detail = format("the first to diverge is '{}' ({}): {}", layers[i]->name, layers[i]->type, finding.detail);
    return finding;
  }
  return {"layers", true, format("all {} tensors agree with the host reference, when each is stored", names.size())};
}

void check(const Options& options, Verdict& verdict) {
  OpeningDevice device(device_options(options.device));
  const ModelPtr model = load_runnable_model(options);
  Engine engine(device.get(), engine_options(options.engine));
  announce(engine);
  verdict.device = engine.device().info().name;
  verdict.precision = to_string(engine.target().precision);

  TestCase test = load_test_case(*model, options, engine);
  const Subject subject{model, engine, test.inputs};
  verdict.reference = test.source.empty() ? "the host reference" : test.source;
  if (test.source.empty()) {
    const std::vector<std::string>& names =
        options.tensors.wanted.empty() ? model->summary().outputs : options.tensors.wanted;
    for (const Tensor& values : subject.on_host(names))
      test.expectations.push_back({names[test.expectations.size()], values});
  }
  const Tolerance tolerance = choose_tolerance(options, subject);
  compare_outputs(subject, test.expectations, tolerance, verdict);
  if (options.check.layers) verdict.findings.push_back(compare_layers(subject, tolerance, verdict));
}

}  // namespace

int check_command(const Options& options) {
  const Stopwatch clock;
  InputGuard(options).refuse(options.check.junit);
  Verdict verdict{.subject = options.model};
  const auto write_reports = [&] {
    if (options.json) print(to_json_line(verdict));
    if (!options.check.junit.empty()) write_file(options.check.junit, to_junit(verdict, clock.seconds()));
  };
  try {
    check(options, verdict);
  } catch (const std::exception& error) {
    // Otherwise CI could find an earlier run's report, and believe it.
    verdict.error = explain(error);
    write_reports();
    throw;
  }
  if (!options.json) print(to_text(verdict));
  write_reports();
  return verdict.passed() ? 0 : static_cast<int>(Fault::Mismatch);
}

}  // namespace runner
