#include "runtime/model/model.h"

#include "runtime/model/tracer.h"
#include "runtime/model/weights.h"

namespace runner {
namespace {

using namespace importer;

std::vector<Operand> bind_inputs(const File& file, GraphBuilder& builder, std::span<const ValueId> values) {
  require(values.size() == file.summary.inputs.size(), "the model has {} inputs, and {} were given",
          file.summary.inputs.size(), values.size());
  std::vector<Operand> operands;
  for (const mnn::Op* op : file.main.ops) {
    if (op->type() != OpType::Input) continue;
    const ModelInput& declared = file.summary.inputs[operands.size()];
    const Shape shape = builder.shape(values[operands.size()]);
    require(file.net.purpose() != mnn::Purpose::Static || shape == declared.shape,
            "the model is static, and takes '{}' only in shape {}, not {}", declared.name, to_string(declared.shape),
            to_string(shape));
    builder.set_layer(declared.name);
    operands.push_back(
        {builder.cast(values[operands.size()], declared.dtype), or_defaults(op->parameters_as_Input()).layout()});
  }
  return operands;
}

Trace trace_with(Tracer& tracer, std::span<const ValueId> inputs, std::span<const std::string> wanted) {
  const File& file = tracer.file;
  std::vector<int> tensors = wanted.empty() ? file.main.outputs : std::vector<int>();
  for (const std::string& name : wanted) {
    tensors.push_back(file.main.find(name));
    if (tensors.back() < 0) fail(Fault::Usage, "the model has no tensor named '{}'", name);
  }
  const Schedule schedule = file.main.schedule_for(tensors);
  decode_in_parallel(file, schedule.ops);

  Trace trace;
  for (const Operand& result : tracer.run(file.main, schedule, bind_inputs(file, tracer.graph, inputs), tensors)) {
    if (result.list) fail(Fault::Unsupported, "an output that is a list of tensors is not supported");
    trace.outputs.push_back(result.value);
    trace.output_orders.push_back(result.layout == Layout::Nhwc ? AxisOrder::Nhwc : AxisOrder::Nchw);
  }
  trace.host_steps = tracer.host_steps;

  return trace;
}

}  // namespace

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return naming_errors(path.string(), [&] { return Model(std::make_shared<File>(map_file(path), path, options)); });
}

Model Model::from_bytes(std::vector<std::byte> bytes, const LoadOptions& options) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return Model(std::make_shared<File>(Bytes{owner, *owner}, std::filesystem::path(), options));
}

const ModelSummary& Model::summary() const {
  return file_->summary;
}

void Model::require_supported() const {
  std::string list;
  for (const std::string& line : summary().unsupported) list += "\n  " + line;
  if (!list.empty()) fail(Fault::Unsupported, "the model has unsupported ops:{}", list);
}

Digest Model::digest() const {
  return file_->digest();
}

Trace Model::trace(GraphBuilder& builder, std::span<const ValueId> inputs, std::span<const std::string> wanted,
                   const RunTimeValues* run_time) const {
  if (wanted.empty()) require_supported();
  Tracer tracer(*file_, builder, run_time);
  return trace_with(tracer, inputs, wanted);
}

Model::Result Model::run(Evaluator& evaluator, std::span<const Tensor> inputs,
                         std::span<const std::string> wanted) const {
  if (wanted.empty()) require_supported();
  GraphBuilder builder;
  std::vector<ValueId> values;
  for (const Tensor& input : inputs) values.push_back(builder.input(input.type()));

  const RunTimeValues run_time{evaluator, inputs};
  Tracer tracer(*file_, builder, &run_time);
  Trace trace = trace_with(tracer, values, wanted);
  std::vector<Tensor> outputs = tracer.host.fetch(trace.outputs, {});
  return {std::move(outputs), std::move(trace)};
}

}  // namespace runner
