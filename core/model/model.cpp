#include "core/model/model.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/model/host_values.h"
#include "core/model/rows.h"

namespace runner {

ElementType ModelSummary::element_type(const std::string& name, DType dtype) const {
  const auto found = declarations.find(name);
  return found != declarations.end() ? found->second.type : element_type_of(dtype);
}

Tensor ModelSummary::as_declared(const std::string& name, const Tensor& values) const {
  return naming_errors("tensor '" + name + "'", [&] { return values.declared_as(element_type(name, values.dtype())); });
}

void Model::require_supported() const {
  std::string list;
  for (const std::string& line : summary().unsupported) list += "\n  " + line;
  if (!list.empty()) fail(Fault::Unsupported, "the model has unsupported ops:{}", list);
}

Trace Model::trace(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                   std::span<const std::string> wanted) const {
  const auto fits = [&](const ModelInput& input, ValueId value) {
    return !has_extra_rows(input, builder.shape(value));
  };
  if (inputs.size() != summary().inputs.size() || std::ranges::equal(summary().inputs, inputs, fits)) {
    return trace_as_written(builder, host, inputs, wanted);
  }
  Trace traced = trace_rows(*this, builder, host, inputs, wanted);
  traced.host_steps = host.steps();
  return traced;
}

Trace Model::trace_as_written(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                              std::span<const std::string> wanted) const {
  if (wanted.empty()) require_supported();
  require(inputs.size() == summary().inputs.size(), "the model has {} inputs, and {} were given",
          summary().inputs.size(), inputs.size());
  Trace traced = add_to(builder, host, inputs, wanted);
  traced.host_steps = host.steps();
  return traced;
}

Trace Model::trace(GraphBuilder& builder, std::span<const ValueId> inputs, std::span<const std::string> wanted,
                   const RunTimeValues* run_time) const {
  HostValues host(builder, run_time);
  return trace(builder, host, inputs, wanted);
}

Model::Result Model::run(Evaluator& evaluator, std::span<const Tensor> inputs,
                         std::span<const std::string> wanted) const {
  GraphBuilder builder;
  std::vector<ValueId> values;
  for (const Tensor& input : inputs) values.push_back(builder.input(input.type()));

  const RunTimeValues run_time{evaluator, inputs};
  HostValues host(builder, &run_time);
  Trace traced = trace(builder, host, values, wanted);
  std::vector<Tensor> outputs = host.fetch(traced.outputs, {});
  return {std::move(outputs), std::move(traced)};
}

}  // namespace runner
