// Runs models on the host reference, with no device. Each request on stdin is three lines: the model, an .npz of its
// inputs, and an .npz to write. Each answer is one line: the exit code that the runner would give, and the cause.
#include "core/reference/reference.h"

#include <unistd.h>

#include <iostream>

#include "core/base/text.h"
#include "formats/load.h"
#include "tasks/files/file.h"
#include "tasks/files/tensor_file.h"
#include "tasks/input/sample.h"

namespace runner {
namespace {

/// A model that hangs then counts as a crash.
constexpr unsigned kSecondsForEachModel = 300;

void run_on_host(const std::string& path, const std::string& given, const std::string& result) {
  const ModelPtr model = load_model(path);
  model->require_supported();
  const ModelSummary& summary = model->summary();
  const SampleReader reader(*model, {}, {});
  HostEvaluator host;
  const std::vector<Tensor> inputs = to_tensors(reader.read(summary.inputs.empty() ? "" : given).feeds, host);
  std::vector<NamedTensor> outputs;
  for (const Tensor& output : model->run(host, inputs).outputs) {
    const std::string& name = summary.outputs[outputs.size()];
    outputs.push_back({name, summary.as_declared(name, output)});
  }
  write_file(result, encode_tensors(outputs, "npz"));
}

}  // namespace
}  // namespace runner

int main() {  // NOLINT(bugprone-exception-escape): any other exception should show as a crash.
  std::string model, given, result;
  while (std::getline(std::cin, model) && std::getline(std::cin, given) && std::getline(std::cin, result)) {
    alarm(runner::kSecondsForEachModel);
    try {
      runner::run_on_host(model, given, result);
      std::cout << "0 \n";
    } catch (const runner::Error& error) {
      std::cout << static_cast<int>(error.fault()) << ' ' << runner::printable(error.what()) << '\n';
    }
    std::cout.flush();
  }
}
