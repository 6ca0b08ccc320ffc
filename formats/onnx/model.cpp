#include "formats/onnx/model.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/tracer.h"

namespace runner::from_onnx {
namespace {

Name tensor_named(const Document& document, const std::string& name) {
  const auto found = document.name_ids.find(name);
  if (found == document.name_ids.end() || found->second == kOmitted)
    fail(Fault::Usage, "the model has no tensor named '{}'", name);
  return found->second;
}

Schedule schedule_of_wanted(const Document& document, std::span<const std::string> wanted) {
  std::vector<Name> names;
  for (const std::string& name : wanted) names.push_back(tensor_named(document, name));
  Schedule schedule = schedule_for(document, *document.main, std::move(names));
  if (!schedule.outer.empty())
    fail(Fault::Usage, "the model has no tensor named '{}'", document.names[schedule.outer.front()]);
  return schedule;
}

class OnnxModel : public Model {
 public:
  OnnxModel(Bytes content, const std::filesystem::path& path, const LoadOptions& options)
      : file_(std::move(content), path, options) {}

  const ModelSummary& summary() const override { return file_.summary; }
  Digest digest() const override { return file_.digest(); }

 private:
  Trace add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
               std::span<const std::string> wanted) const override {
    const Document& document = file_.document;
    const Scope& main = *document.main;
    Tracer tracer(file_, builder, host);
    std::vector<Operand> operands;
    for (const Port& port : main.inputs) {
      const ValueId given = inputs[operands.size()];
      const std::string_view name = document.names[port.name];
      if (port.shape && std::ssize(*port.shape) != builder.rank(given)) {
        fail(Fault::BadInput, "input '{}' has shape {}, but the model takes {}", name, to_string(builder.shape(given)),
             describe_shape(*port.shape));
      }
      builder.set_layer(std::string(name));
      const ElementType type = type_of(port.type_code);
      const ValueId value = type == ElementType::Bool ? builder.apply_scalar(ScalarOp::NotEqual, given, 0) : given;
      operands.push_back({builder.cast(value, held_as(type)), type});
    }

    const Schedule own = wanted.empty() ? Schedule() : schedule_of_wanted(document, wanted);
    Trace trace;
    for (const Operand& result : tracer.run(main, wanted.empty() ? main.schedule : own, operands)) {
      if (result.items) fail(Fault::Unsupported, "an output that is a list of tensors is not supported");
      trace.outputs.push_back(tracer.value_of(result));
      trace.output_orders.push_back(AxisOrder::Nchw);
    }
    return trace;
  }

  File file_;
};

}  // namespace

bool starts_like_onnx(std::span<const std::byte> content) {
  // The IR version comes first, as field 1. Then come names, the model's version, the graph or the opsets.
  constexpr std::string_view kNextFields = "\x12\x1a\x22\x28\x32\x3a\x42\x72";
  const std::string_view head = as_text(content);
  return head.size() >= 3 && head[0] == 0x08 && head[1] > 0 && kNextFields.find(head[2]) != std::string_view::npos;
}

ModelPtr read_model(Bytes content, const std::filesystem::path& path, const LoadOptions& options) {
  return std::make_shared<OnnxModel>(std::move(content), path, options);
}

}  // namespace runner::from_onnx
