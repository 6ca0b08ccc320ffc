// With RUNNER_TEST_BOUNDS=1, the tests get kernels that compare every array index with the array's length: in buffers,
// in shared memory and in registers. Poison shows only overruns that are near and that change a result.
// One that fails sets the kernel's status word, so it is reported as an overflow of that layer.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "shaders/kernels.h"

namespace runner::kernel_test {
namespace {

using Word = std::uint32_t;
using Words = std::vector<Word>;
using Instruction = std::span<const Word>;

// From the SPIR-V specification.
constexpr std::size_t kHeaderWords = 5, kIdBound = 3;
constexpr Word kPrivate = 6, kStorageBuffer = 12, kBinding = 33;
// clang-format off
enum Opcode : Word {
  kEntryPoint = 15, kTypeBool = 20, kTypeInt = 21, kTypeArray = 28, kTypeRuntimeArray = 29, kTypeStruct = 30,
  kTypePointer = 32, kFalse = 42, kConstant = 43, kFunction = 54, kFunctionParameter = 55, kVariable = 59, kLoad = 61,
  kStore = 62, kAccessChain = 65, kArrayLength = 68, kDecorate = 71, kOr = 166, kUnsignedAtLeast = 174,
  kSelectionMerge = 247, kLabel = 248, kBranch = 249, kBranchIf = 250, kReturn = 253
};
// clang-format on

class BoundsChecker {
 public:
  explicit BoundsChecker(Instruction spirv) : code_(spirv.begin(), spirv.begin() + kHeaderWords) {
    for (auto rest = spirv.subspan(kHeaderWords); !rest.empty(); rest = rest.subspan(rest[0] >> 16)) {
      survey(instructions_.emplace_back(rest.first(rest[0] >> 16)));
    }
  }

  Words checked() {
    Word main = 0, function = 0;
    for (const Instruction& instruction : instructions_) {
      const Word opcode = instruction[0] & 0xFFFF;
      Words operands(instruction.begin() + 1, instruction.end());
      if (opcode == kEntryPoint) {
        main = instruction[2];
        operands.push_back(strayed_);
        if (std::find(operands.begin() + 2, operands.end(), status_) == operands.end()) operands.push_back(status_);
      }
      if (opcode == kFunction && function == 0) declare();
      if (opcode == kFunction) function = instruction[2];
      if (opcode == kAccessChain) check(instruction[3], instruction.subspan(4));
      if (opcode == kReturn && function == main) report();
      write(opcode, operands);
    }
    return code_;
  }

 private:
  void survey(Instruction instruction) {
    const Word opcode = instruction[0] & 0xFFFF;
    if (opcode == kTypeBool) boolean_ = instruction[1];
    if (opcode == kTypeInt && instruction[2] == 32 && instruction[3] == 0) unsigned_ = instruction[1];
    if (opcode == kDecorate && instruction[2] == kBinding && instruction[3] == 0) status_ = instruction[1];
    if (opcode >= kTypeArray && opcode <= kTypePointer) definitions_[instruction[1]] = instruction;
    if (opcode == kConstant || opcode == kVariable || opcode == kFunctionParameter || opcode == kAccessChain) {
      definitions_[instruction[2]] = instruction;
    }
  }

  Word new_id() { return code_[kIdBound]++; }

  void write(Word opcode, const Words& operands) {
    code_.push_back(static_cast<Word>(operands.size() + 1) << 16 | opcode);
    code_.insert(code_.end(), operands.begin(), operands.end());
  }

  Word value(Opcode opcode, Word type, Words operands) {
    operands.insert(operands.begin(), {type, new_id()});
    write(opcode, operands);
    return operands[1];
  }

  void declare() {
    const Word flag_pointer = new_id();
    write(kTypePointer, {flag_pointer, kPrivate, boolean_});
    write(kTypePointer, {word_pointer_, kStorageBuffer, unsigned_});
    write(kVariable, {flag_pointer, strayed_, kPrivate, value(kFalse, boolean_, {})});
    zero_ = value(kConstant, unsigned_, {0});
    one_ = value(kConstant, unsigned_, {1});
  }

  void check(Word base, Instruction indices) {
    Word type = definitions_.at(definitions_.at(base)[1])[3];
    for (const Word index : indices) {
      if (!definitions_.contains(type)) return;  // A vector or a matrix.
      const Instruction outer = definitions_.at(type);
      const Word kind = outer[0] & 0xFFFF;
      type = outer[kind == kTypeStruct ? 2 + definitions_.at(index)[3] : 2];
      if (kind == kTypeStruct) continue;
      const Word length = kind == kTypeArray ? outer[3] : value(kArrayLength, unsigned_, {base, 0});
      const Word outside = value(kUnsignedAtLeast, boolean_, {index, length});
      write(kStore, {strayed_, value(kOr, boolean_, {value(kLoad, boolean_, {strayed_}), outside})});
    }
  }

  void report() {
    const Word strayed = value(kLoad, boolean_, {strayed_}), then = new_id(), after = new_id();
    write(kSelectionMerge, {after, 0});
    write(kBranchIf, {strayed, then, after});
    write(kLabel, {then});
    write(kStore, {value(kAccessChain, word_pointer_, {status_, zero_}), one_});
    write(kBranch, {after});
    write(kLabel, {after});
  }

  Words code_;
  std::vector<Instruction> instructions_;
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
