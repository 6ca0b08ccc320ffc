// Prints the kernels of a decoder's step with attention caches, a wave to a line, as a GPU would get them.
// Its arguments are the model and an .npz of its inputs, in the model's order.
#include <iostream>

#include "core/model/step_trace.h"
#include "formats/load.h"
#include "ops/compile.h"
#include "ops/plan/waves.h"
#include "tasks/files/tensor_file.h"

// NOLINTNEXTLINE(bugprone-exception-escape): any exception should show as a crash.
int main(int count, char** arguments) {
  using namespace runner;
  if (count != 3) return 2;
  const StatefulModel model(load_model(arguments[1]), {.cache_length = 16});
  std::vector<Tensor> inputs;
  for (const NamedTensor& array : read_arrays(arguments[2])) inputs.push_back(array.tensor);
  const std::vector<std::string>& wanted = model.summary().outputs;
  const StepTrace step = trace_step(model, wanted, inputs, {}, find_settings(model, wanted, inputs, {}));

  const Capabilities gpu{.narrow_storage = true,
                         .integer_dot = true,
                         .subgroup_size = 32,
                         .compute_units = 132,
                         .max_threads = 1024,
                         .max_buffers = 64,
                         .max_shared_bytes = 49152};
  const Program program = compile(step.graph, {.device = gpu, .precision = Precision::Fp16});
  for (const auto& wave : schedule_waves(program)) {
    for (const int dispatch : wave) std::cout << program.dispatches[dispatch].kernel << ' ';
    std::cout << '\n';
  }
}
