// Runs models on the host reference, or with --on-device in fp32 on the default device. Each request on stdin is three
// lines: the model, an .npz of its inputs, and an .npz to write. Each answer is one line: the exit code that the runner
// would give, and the cause.
#include "core/reference/reference.h"

#include <unistd.h>

#include <iostream>

#include "core/base/text.h"
#include "formats/load.h"
#include "runtime/engine/engine.h"
#include "tasks/files/file.h"
#include "tasks/files/tensor_file.h"
#include "tasks/input/sample.h"

namespace runner {
namespace {

/// A model that hangs then counts as a crash.
constexpr unsigned kSecondsForEachModel = 300;

void run_one(Evaluator& evaluator, const std::string& path, const std::string& given, const std::string& result) {
  const ModelPtr model = load_model(path);
  model->require_supported();
  const ModelSummary& summary = model->summary();
  const SampleReader reader(*model, {}, {});
  const std::vector<Tensor> inputs = to_tensors(reader.read(summary.inputs.empty() ? "" : given).feeds, evaluator);
  std::vector<NamedTensor> outputs;
  for (const Tensor& output : model->run(evaluator, inputs).outputs) {
    const std::string& name = summary.outputs[outputs.size()];
    outputs.push_back({name, summary.as_declared(name, output)});
  }
  write_file(result, encode_tensors(outputs, "npz"));
}

void serve(Evaluator& evaluator) {
  std::string model, given, result;
  while (std::getline(std::cin, model) && std::getline(std::cin, given) && std::getline(std::cin, result)) {
    alarm(kSecondsForEachModel);
    try {
      run_one(evaluator, model, given, result);
      std::cout << "0 \n";
    } catch (const Error& error) {
      std::cout << static_cast<int>(error.fault()) << ' ' << printable(error.what()) << '\n';
    }
    std::cout.flush();
  }
}

}  // namespace
}  // namespace runner

// NOLINTNEXTLINE(bugprone-exception-escape): any other exception should show as a crash.
int main(int count, char** arguments) {
  if (count > 1 && std::string_view(arguments[1]) == "--on-device") {
    runner::Device device({});
    runner::Engine engine(device, {.precision = runner::Precision::Fp32});
    runner::serve(engine);
  } else {
    runner::HostEvaluator host;
    runner::serve(host);
  }
}
