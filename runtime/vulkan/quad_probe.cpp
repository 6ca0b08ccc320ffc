#include "runtime/vulkan/quad_probe.h"

#include <cstring>

#include "runtime/vulkan/executable.h"

namespace runner {

void probe_quads(Device& device, Capabilities& capabilities) {
  constexpr int kLanes = 32;
  const auto is = [](const FragmentSize& size, int depth) { return size.m == 16 && size.n == 16 && size.k == depth; };
  if (capabilities.subgroup_size != kLanes || !is(capabilities.half_matrix, 16) || !is(capabilities.int8_matrix, 32))
    return;

  std::uint32_t verdicts[kLanes];
  Program program;
  program.buffers = {{.role = Buffer::Role::Output, .bytes = sizeof verdicts}};
  program.outputs = {0};
  program.output_types = {{DType::Int32, {kLanes}}};
  program.dispatches = {
      {.kernel = "quad_probe_matrix", .parameters = {{"THREADS", kLanes}}, .bindings = {{"y", 0, 0, Access::Write}}}};
  Executable probe(device, std::move(program));
  probe.submit();
  probe.wait();
  std::memcpy(verdicts, probe.output(0).data(), sizeof verdicts);

  std::uint32_t agreed = 3;
  for (const std::uint32_t verdict : verdicts) agreed &= verdict;
  capabilities.half_quads = (agreed & 1U) != 0;
  capabilities.int8_quads = (agreed & 2U) != 0;
}

}  // namespace runner
