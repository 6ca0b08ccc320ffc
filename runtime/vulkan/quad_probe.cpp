#include "runtime/vulkan/quad_probe.h"

#include <cstring>

#include "runtime/vulkan/executable.h"

namespace runner {
namespace {

constexpr int kLanes = 32;
constexpr std::uint32_t kFloatsAgree = 1, kBytesAgree = 2;

/// The bits that every lane of shaders/common/quad_probe.comp sets.
std::uint32_t verdict_of(Device& device, const char* kernel) {
  std::uint32_t verdicts[kLanes];
  Program program;
  program.buffers = {{.role = Buffer::Role::Output, .bytes = sizeof verdicts}};
  program.outputs = {0};
  program.output_types = {{DType::Int32, {kLanes}}};
  program.dispatches = {{.kernel = kernel,
                         .parameters = {{"THREADS", kLanes}},
                         .bindings = {{"y", 0, 0, Access::Write}},
                         .subgroup_size = kLanes}};
  Executable probe(device, std::move(program));
  probe.submit();
  probe.wait();
  std::memcpy(verdicts, probe.output(0).data(), sizeof verdicts);

  std::uint32_t agreed = kFloatsAgree | kBytesAgree;
  for (const std::uint32_t verdict : verdicts) agreed &= verdict;
  return agreed;
}

}  // namespace

void probe_quads(Device& device, Capabilities& capabilities) {
  const auto is = [](const FragmentSize& size, int depth) { return size.m == 16 && size.n == 16 && size.k == depth; };
  if (capabilities.subgroup_size != kLanes || !is(capabilities.half_matrix, 16) || !is(capabilities.int8_matrix, 32))
    return;
  const std::uint32_t agreed = verdict_of(device, "quad_probe_matrix");
  if ((agreed & kFloatsAgree) == 0) return;
  capabilities.half_quads = Quads::Native;
  if ((agreed & kBytesAgree) != 0) capabilities.int8_quads = Quads::Native;
  if (is(capabilities.bfloat_matrix, 16) && (verdict_of(device, "quad_probe_bfloat") & kFloatsAgree) != 0) {
    capabilities.bfloat_quads = Quads::Native;
  }
}

}  // namespace runner
