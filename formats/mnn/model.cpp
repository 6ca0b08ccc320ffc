#include "formats/mnn/model.h"

#include "formats/mnn/tracer.h"
#include "formats/mnn/weights.h"

namespace runner::from_mnn {
namespace {

std::vector<Operand> bind_inputs(const File& file, GraphBuilder& builder, std::span<const ValueId> values) {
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
  return trace;
}

class MnnModel : public Model {
 public:
  MnnModel(Bytes content, const std::filesystem::path& path, const LoadOptions& options)
      : file_(std::move(content), path, options) {}

  const ModelSummary& summary() const override { return file_.summary; }
  Digest digest() const override { return file_.digest(); }

 private:
  Trace add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
               std::span<const std::string> wanted) const override {
    Tracer tracer(file_, builder, host);
    return trace_with(tracer, inputs, wanted);
  }

  File file_;
};

}  // namespace

ModelPtr read_model(Bytes content, const std::filesystem::path& path, const LoadOptions& options) {
  return std::make_shared<MnnModel>(std::move(content), path, options);
}

}  // namespace runner::from_mnn
