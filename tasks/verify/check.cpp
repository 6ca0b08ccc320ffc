#include "tasks/verify/check.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/builder/builder.h"
#include "core/reference/reference.h"
#include "runtime/engine/session.h"
#include "tasks/verify/int8_steps.h"
#include "tasks/verify/original.h"

namespace runner {
namespace {

/// Resampling may round a grey level the other way.
Tolerance one_grey_level(const PictureConversion& conversion, Precision precision) {
  double level = 0;
  for (const float scale : conversion.scale) level = std::max<double>(level, std::abs(scale));
  if (is_integer(conversion.dtype)) return {.absolute = std::ceil(level)};
  return {.absolute = 1.01 * level, .relative = precision == Precision::Bf16 ? 0x1p-7 : 0x1p-10};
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

/// The tensors that can be asked for, in the model's order, each with the layer that makes it.
struct InnerTensors {
  explicit InnerTensors(const Model& model) {
    const std::vector<ModelLayer>& all = model.summary().layers;
    const auto makes_a_list = [](const ModelLayer& layer) { return layer.type.starts_with("TensorArray"); };
    const bool has_lists = std::ranges::any_of(all, makes_a_list);
    for (const ModelLayer& layer : all) {
      const bool may_pass_a_list = layer.type == "While" || layer.type == "If" || layer.type == "Identity";
      if (layer.in_subgraph || !layer.is_needed) continue;
      const bool is_plain = layer.type != "Const" && !makes_a_list(layer) && !(has_lists && may_pass_a_list);
      std::ranges::copy_if(layer.outputs, std::back_inserter(names), [&](const std::string& name) {
        return is_plain || std::ranges::count(model.summary().outputs, name) > 0;
      });
      layers.resize(names.size(), &layer);
    }
  }

  std::vector<std::string> names;
  std::vector<const ModelLayer*> layers;
};

/// Inside a network, masks hold infinities, and a channel that is nearly all zeros has its neighbours' errors.
Tolerance for_inner_tensors(Tolerance tolerance) {
  tolerance.allow_nonfinite = true;
  tolerance.local_scale = false;
  return tolerance;
}

class Checker {
 public:
  Checker(const ModelPtr& model, Engine& engine, const CheckSettings& settings, Verdict& verdict)
      : model_(model), engine_(engine), settings_(settings), verdict_(verdict) {}

  /// The model gets the host's tensors, so that a fault here isn't blamed on its layers too.
  void check_preprocessing(std::span<const Feed> feeds) {
    HostEvaluator host;
    inputs_ = to_tensors(feeds, host);
    const std::vector<Tensor> got = to_tensors(feeds, engine_);
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      if (!feeds[i].picture) continue;
      const std::string name = feeds.size() == 1 ? "" : " of " + model_->summary().inputs[i].name;
      verdict_.findings.push_back(compare("preprocessing" + name, got[i], inputs_[i],
                                          one_grey_level(*feeds[i].picture->conversion, engine_.target().precision)));
    }
    engine_.take_used_precision();
  }

  /// False if a tensor that was compared is wrong.
  bool check_outputs(const TestCase& test) {
    std::vector<Expectation> expectations = usable_expectations(test);
    std::vector<std::string> names;
    names.reserve(expectations.size());
    for (const Expectation& expectation : expectations) names.push_back(expectation.name);
    Index compared = 0;
    bool agree = true;
    if (!names.empty()) {
      Session session(model_, engine_, names);
      const auto [outputs, trace] = session.run(inputs_);
      adopt_used_precision();
      SteppedReference host = host_reference(trace.host_steps.empty() ? tolerance() : for_inner_tensors(tolerance()));
      if (test.source.empty()) {
        const std::vector<Tensor> values = model_->run(host, inputs_, names).outputs;
        for (std::size_t i = 0; i < names.size(); ++i) expectations[i] = expecting(names[i], values[i]);
      }
      const std::vector<Tolerance> tolerances = tolerances_of(names, tolerance());
      for (std::size_t i = 0; i < names.size(); ++i) {
        const Tensor got = as_expected(outputs[i], trace.output_orders[i], expectations[i]);
        try {
          verdict_.findings.push_back(compare(names[i], got, expectations[i].values(got.dtype()), tolerances[i]));
          compared += got.size();
        } catch (const Error& error) {
          verdict_.findings.push_back({names[i], false, error.what()});
        }
        agree &= verdict_.findings.back().passed;
      }
      verdict_.findings.push_back(compare_runs(outputs, session.run(inputs_).outputs));
      if (const std::optional<Finding> steps = host.finding()) verdict_.findings.push_back(*steps);
      verdict_.first_divergence = host.first_divergence();
    }
    if (compared == 0) verdict_.findings.push_back({"coverage", false, "no value was compared"});
    return agree;
  }

  /// Compares every layer's results with the host's, up to the first that differs.
  Finding check_layers() {
    const InnerTensors inner(*model_);
    const std::vector<Tensor> got = Session(model_, engine_, inner.names).run(inputs_).outputs;
    precision_ = engine_.take_used_precision().precision;
    SteppedReference host = host_reference(for_inner_tensors(tolerance()));
    const std::vector<Tensor> expected = model_->run(host, inputs_, inner.names).outputs;
    if (const std::optional<Finding> steps = host.finding(); steps && !steps->passed) {
      verdict_.first_divergence = host.first_divergence();
      return {"layers", false, steps->detail};
    }
    const std::vector<Tolerance> tolerances = tolerances_of(inner.names, for_inner_tensors(tolerance()));
    for (std::size_t i = 0; i < inner.names.size(); ++i) {
      const Finding finding = compare("layers", got[i], expected[i], tolerances[i]);
      if (!finding.passed) return blame(*inner.layers[i], finding);
    }
    return {"layers", true, format("all {} tensors agree with the host reference, when each is stored", got.size())};
  }

  /// Runs both models on the host, and compares the tensors whose name and shape the conversion kept.
  Finding check_conversion(const Model& original) {
    const InnerTensors ours(*model_), theirs(original);
    const std::set<std::string> kept(theirs.names.begin(), theirs.names.end());
    std::vector<std::string> names;
    std::vector<const ModelLayer*> layers;
    for (std::size_t i = 0; i < ours.names.size(); ++i) {
      if (!kept.contains(ours.names[i])) continue;
      names.push_back(ours.names[i]);
      layers.push_back(ours.layers[i]);
    }
    if (names.empty()) return {"conversion", false, "the models share no tensor's name, so no layer can be named"};
    HostEvaluator host;
    const std::vector<Tensor> got = model_->run(host, inputs_, names).outputs;
    const std::vector<Tensor> expected =
        original.run(host, inputs_for_original(original, *model_, inputs_), names).outputs;
    const Tolerance on_host = settings_.tolerance.value_or(default_tolerance(Precision::Fp32));
    const std::vector<Tolerance> tolerances = tolerances_of(names, for_inner_tensors(on_host));
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (got[i].shape() != expected[i].shape()) continue;
      const Finding finding = compare("conversion", got[i], expected[i], tolerances[i]);
      if (!finding.passed) return blame(*layers[i], finding);
    }
    return {"conversion", true, format("on the host, no tensor differs among the {} of like name", names.size())};
  }

 private:
  /// Notes the others' problems. Those for the host reference have only their names.
  std::vector<Expectation> usable_expectations(const TestCase& test) {
    std::vector<Expectation> usable;
    if (test.source.empty()) {
      for (const std::string& name : settings_.wanted.empty() ? model_->summary().outputs : settings_.wanted)
        usable.push_back({name});
      return usable;
    }
    const auto from_original = [&] { return expectations_from(*test.original, *model_, inputs_, settings_.wanted); };
    for (const Expectation& expectation :
         test.original ? naming_errors(test.source, from_original) : test.expectations) {
      if (expectation.values) {
        usable.push_back(expectation);
      } else {
        verdict_.findings.push_back({expectation.name, false, expectation.problem});
      }
    }
    return usable;
  }

  void adopt_used_precision() {
    const UsedPrecision used = engine_.take_used_precision();
    precision_ = used.precision;
    verdict_.fp32_layers = used.fp32_layers;
    verdict_.precision = format("{}{}", to_string(precision_), used.fp32_layers.empty() ? "" : " and fp32");
  }

  Tolerance tolerance() const {
    Tolerance chosen = settings_.tolerance.value_or(default_tolerance(precision_));
    chosen.allow_nonfinite = settings_.allow_nonfinite;
    return chosen;
  }

  SteppedReference host_reference(Tolerance floats) const {
    if (engine_.target().int8_activations) {
      // The device also rounds these layers' weights to 8 bits, and the host doesn't.
      floats.of_scale = std::max(floats.of_scale, default_tolerance(Precision::Fp16).of_scale);
      floats.whole = std::max(floats.whole, floats.of_scale);
    }
    return {engine_, floats};
  }

  /// Only the tensors that follow an int8 layer get its wide limit.
  std::vector<Tolerance> tolerances_of(std::span<const std::string> names, const Tolerance& usual) const {
    std::vector<Tolerance> tolerances(names.size(), usual);
    if (settings_.tolerance) return tolerances;
    GraphBuilder builder;
    std::vector<ValueId> inputs;
    inputs.reserve(inputs_.size());
    for (const Tensor& input : inputs_) inputs.push_back(builder.input(input.type()));
    const RunTimeValues run_time{engine_, inputs_};
    const Trace trace = model_->trace(builder, inputs, names, &run_time);
    const std::vector<bool> follows = follows_int8_layers(builder.graph());
    // The graph doesn't show what a host step's result came from.
    const bool any_may_follow =
        engine_.target().int8_activations || (!trace.host_steps.empty() && std::ranges::count(follows, true) > 0);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (any_may_follow || follows[trace.outputs[i]]) tolerances[i] = kAfterInt8Layers;
      tolerances[i].allow_nonfinite = usual.allow_nonfinite;
    }
    return tolerances;
  }

  Finding blame(const ModelLayer& layer, Finding finding) {
    verdict_.first_divergence = layer.name;
    finding.detail = format("the first to diverge is '{}' ({}): {}", layer.name, layer.type, finding.detail);
    return finding;
  }

  const ModelPtr& model_;
  Engine& engine_;
  const CheckSettings& settings_;
  Verdict& verdict_;
  std::vector<Tensor> inputs_;
  Precision precision_ = engine_.target().precision;
};

}  // namespace

void check_model(const ModelPtr& model, Engine& engine, const TestCase& test, const CheckSettings& settings,
                 Verdict& verdict) {
  verdict.device = engine.device().info().name;
  verdict.precision = to_string(engine.target().precision);
  verdict.reference = test.source.empty() ? "the host reference" : test.source;
  Checker checker(model, engine, settings, verdict);
  checker.check_preprocessing(test.feeds);
  const bool outputs_agree = checker.check_outputs(test);
  if (!settings.layers) return;
  verdict.findings.push_back(checker.check_layers());
  // A converter may keep a name and change its meaning, so inner tensors only explain a difference in the outputs.
  if (test.original && !outputs_agree && verdict.findings.back().passed)
    verdict.findings.push_back(checker.check_conversion(*test.original));
}

}  // namespace runner
