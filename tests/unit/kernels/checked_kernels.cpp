// With RUNNER_TEST_BOUNDS=1, the tests get kernels that compare every array index with the array's length: in buffers,
// in shared memory and in registers. Poison shows only overruns that are near and that change a result.
// One that fails sets the kernel's status word, so it is reported as an overflow of that layer.
#include <spirv-tools/libspirv.h>

#include <algorithm>
#include <cstdlib>
#include <glslang/SPIRV/spirv.hpp11>
#include <map>
#include <stdexcept>
#include <vector>

#include "shaders/kernels.h"

namespace runner::kernel_test {
namespace {

using Word = std::uint32_t;
using Words = std::vector<Word>;
using Instruction = std::span<const Word>;

using enum spv::Op;

constexpr std::size_t kHeaderWords = 5, kIdBound = 3;
constexpr auto kPrivate = static_cast<Word>(spv::StorageClass::Private);
constexpr auto kStorageBuffer = static_cast<Word>(spv::StorageClass::StorageBuffer);
constexpr auto kBinding = static_cast<Word>(spv::Decoration::Binding);

spv::Op opcode_of(Instruction instruction) {
  return static_cast<spv::Op>(instruction[0] & spv::OpCodeMask);
}

class BoundsChecker {
 public:
  explicit BoundsChecker(Instruction spirv) : code_(spirv.begin(), spirv.begin() + kHeaderWords) {
    const auto on_instruction = [](void* self, const spv_parsed_instruction_t* parsed) {
      static_cast<BoundsChecker*>(self)->survey({parsed->words, parsed->num_words}, parsed->result_id);
      return SPV_SUCCESS;
    };
    spv_context context = spvContextCreate(SPV_ENV_VULKAN_1_2);
    const spv_result_t result =
        spvBinaryParse(context, this, spirv.data(), spirv.size(), nullptr, on_instruction, nullptr);
    spvContextDestroy(context);
    if (result != SPV_SUCCESS) throw std::runtime_error("a kernel is not SPIR-V");
  }

  Words checked() {
    Word main = 0, function = 0;
    for (const Instruction instruction : instructions_) {
      const spv::Op opcode = opcode_of(instruction);
      Words operands(instruction.begin() + 1, instruction.end());
      if (opcode == OpEntryPoint) {
        main = instruction[2];
        operands.push_back(strayed_);
        if (std::find(operands.begin() + 2, operands.end(), status_) == operands.end()) operands.push_back(status_);
      }
      if (opcode == OpFunction && function == 0) declare();
      if (opcode == OpFunction) function = instruction[2];
      if (opcode == OpAccessChain) check(instruction[3], instruction.subspan(4));
      if (opcode == OpReturn && function == main) report();
      write(opcode, operands);
    }
    return code_;
  }

 private:
  void survey(Instruction parsed, Word result) {
    const Instruction instruction = instructions_.emplace_back(parsed.begin(), parsed.end());
    const spv::Op opcode = opcode_of(instruction);
    if (opcode == OpTypeBool) boolean_ = result;
    if (opcode == OpTypeInt && instruction[2] == 32 && instruction[3] == 0) unsigned_ = result;
    if (opcode == OpDecorate && instruction[2] == kBinding && instruction[3] == 0) status_ = instruction[1];
    if (result != 0) definitions_[result] = instruction;
  }

  Word new_id() { return code_[kIdBound]++; }

  void write(spv::Op opcode, const Words& operands) {
    code_.push_back(static_cast<Word>(operands.size() + 1) << spv::WordCountShift | static_cast<Word>(opcode));
    code_.insert(code_.end(), operands.begin(), operands.end());
  }

  Word value(spv::Op opcode, Word type, Words operands) {
    operands.insert(operands.begin(), {type, new_id()});
    write(opcode, operands);
    return operands[1];
  }

  void declare() {
    const Word flag_pointer = new_id();
    write(OpTypePointer, {flag_pointer, kPrivate, boolean_});
    write(OpTypePointer, {word_pointer_, kStorageBuffer, unsigned_});
    write(OpVariable, {flag_pointer, strayed_, kPrivate, value(OpConstantFalse, boolean_, {})});
    zero_ = value(OpConstant, unsigned_, {0});
    one_ = value(OpConstant, unsigned_, {1});
  }

  void check(Word base, Instruction indices) {
    Word type = definitions_.at(definitions_.at(base)[1])[3];
    for (const Word index : indices) {
      const Instruction outer = definitions_.at(type);
      const spv::Op kind = opcode_of(outer);
      if (kind != OpTypeStruct && kind != OpTypeArray && kind != OpTypeRuntimeArray) return;  // A vector or a matrix.
      type = outer[kind == OpTypeStruct ? 2 + definitions_.at(index)[3] : 2];
      if (kind == OpTypeStruct) continue;
      const Word length = kind == OpTypeArray ? outer[3] : value(OpArrayLength, unsigned_, {base, 0});
      const Word outside = value(OpUGreaterThanEqual, boolean_, {index, length});
      write(OpStore, {strayed_, value(OpLogicalOr, boolean_, {value(OpLoad, boolean_, {strayed_}), outside})});
    }
  }

  void report() {
    const Word strayed = value(OpLoad, boolean_, {strayed_}), then = new_id(), after = new_id();
    write(OpSelectionMerge, {after, 0});
    write(OpBranchConditional, {strayed, then, after});
    write(OpLabel, {then});
    write(OpStore, {value(OpAccessChain, word_pointer_, {status_, zero_}), one_});
    write(OpBranch, {after});
    write(OpLabel, {after});
  }

  Words code_;
  std::vector<Words> instructions_;
  std::map<Word, Instruction> definitions_;
  Word boolean_ = 0, unsigned_ = 0, status_ = 0, zero_ = 0, one_ = 0;
  Word strayed_ = new_id(), word_pointer_ = new_id();
};

}  // namespace

// The linker sends the device's calls of `embedded_kernels` here.
std::span<const KernelCode> original_kernels() asm("__real__ZN6runner16embedded_kernelsEv");
std::span<const KernelCode> kernels_for_tests() asm("__wrap__ZN6runner16embedded_kernelsEv");

std::span<const KernelCode> kernels_for_tests() {
  if (std::getenv("RUNNER_TEST_BOUNDS") == nullptr) return original_kernels();
  static std::vector<Words> codes;
  static const std::vector<KernelCode> kernels = [] {
    std::vector<KernelCode> all(original_kernels().begin(), original_kernels().end());
    for (KernelCode& kernel : all) kernel.spirv = codes.emplace_back(BoundsChecker(kernel.spirv).checked());
    return all;
  }();
  return kernels;
}

}  // namespace runner::kernel_test
