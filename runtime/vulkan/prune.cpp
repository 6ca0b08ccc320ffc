#include "runtime/vulkan/prune.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace runner {
namespace {

using Word = std::uint32_t;
using Instruction = std::span<const Word>;
using Instructions = std::span<const Instruction>;

// From the SPIR-V specification.
constexpr std::size_t kHeaderWords = 5, kIdBound = 3;
constexpr Word kSpecId = 1, kBinding = 33, kNoContraction = 42, kNearestMode = 4462, kNearestCapability = 4467;
// clang-format off
enum Opcode : Word {
  kName = 5, kExtInst = 12, kEntryPoint = 15, kExecutionMode = 16, kCapability = 17, kTrue = 41, kFalse = 42,
  kConstant = 43, kSpecTrue = 48, kSpecFalse = 49, kSpecConstant = 50, kSpecOp = 52, kFunction = 54, kCall = 57,
  kDecorate = 71, kFirstArithmetic = 126,
  kFloatAdd = 129, kFloatSubtract = 131, kFloatMultiply = 133, kVectorTimesScalar = 142, kDot = 148,
  kAdd = 128, kSubtract = 130, kMultiply = 132, kDivide = 135, kModulo = 139, kLastArithmetic = 152, kOr = 166,
  kAnd = 167, kNot = 168, kSelect = 169, kEqual = 170, kNotEqual = 171, kGreater = 173, kGreaterEqual = 175,
  kLess = 177, kLessEqual = 179, kShiftRight = 194, kBitAnd = 199, kPhi = 245, kLoopMerge = 246, kSelectionMerge = 247,
  kLabel = 248, kBranch = 249, kBranchIf = 250, kSwitch = 251, kUnreachable = 255
};
// clang-format on

Word opcode_of(Instruction instruction) {
  return instruction[0] & 0xFFFF;
}

Word first_word(Opcode opcode, std::size_t words) {
  return static_cast<Word>(words << 16) | opcode;
}

bool can_be_fused(Word opcode) {
  return opcode == kFloatAdd || opcode == kFloatSubtract || opcode == kFloatMultiply || opcode == kVectorTimesScalar ||
         opcode == kDot;
}

std::optional<Word> evaluate(Word opcode, std::span<const Word> operands) {
  const Word a = operands.front();
  const Word b = operands.back();
  const auto [x, y] = std::pair(static_cast<std::int32_t>(a), static_cast<std::int32_t>(b));
  switch (opcode) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return y > 0 ? std::optional<Word>(x / y) : std::nullopt;
    case kModulo: return x >= 0 && y > 0 ? std::optional<Word>(x % y) : std::nullopt;
    case kOr: return a | b;
    case kAnd:
    case kBitAnd: return a & b;
    case kNot: return a == 0;
    case kSelect: return a != 0 ? operands[1] : b;
    case kEqual: return a == b;
    case kNotEqual: return a != b;
    case kGreater: return x > y;
    case kGreaterEqual: return x >= y;
    case kLess: return x < y;
    case kLessEqual: return x <= y;
    case kShiftRight: return b < 32 ? std::optional(a >> b) : std::nullopt;
    default: return std::nullopt;
  }
}

class Pruner {
 public:
  Pruner(Instruction spirv, const std::map<Word, Word>& constants)
      : header_(spirv.first(kHeaderWords)), values_(spirv[kIdBound]), blocks_(spirv[kIdBound]), live_(spirv[kIdBound]) {
    for (auto rest = spirv.subspan(kHeaderWords); !rest.empty(); rest = rest.subspan(rest[0] >> 16)) {
      instructions_.push_back(rest.first(rest[0] >> 16));
    }
    const auto first_function = std::ranges::find(instructions_, kFunction, opcode_of);
    globals_ = {instructions_.begin(), first_function};
    functions_ = {first_function, instructions_.end()};
    evaluate_constants(constants);
    find_blocks();
    mark_live(entry_blocks_.at((*std::ranges::find(globals_, kEntryPoint, opcode_of))[2]));
  }

  std::vector<Word> prune(const Tailoring& tailoring) {
    for (const Instruction& instruction : functions_) {
      if (opcode_of(instruction) == kFunction && live_[entry_blocks_.at(instruction[2])]) write_function(&instruction);
    }
    // Names are dropped, as are the decorations of arithmetic that is gone.
    const std::set<Word> replaced(fusable_.begin(), fusable_.end());
    std::vector<Word> result(header_.begin(), header_.end());
    if (!tailoring.nearest_widths.empty())
      result.insert(result.end(), {first_word(kCapability, 2), kNearestCapability});
    for (const Instruction& instruction : globals_) {
      const bool precise = opcode_of(instruction) == kDecorate && instruction[2] == kNoContraction;
      if (opcode_of(instruction) == kName || (precise && (!live_[instruction[1]] || replaced.contains(instruction[1]))))
        continue;
      if (opcode_of(instruction) == kDecorate) {
        for (const Word id : std::exchange(fusable_, {}))
          result.insert(result.end(), {first_word(kDecorate, 3), id, kNoContraction});
      }
      result.insert(result.end(), instruction.begin(), instruction.end());
      if (opcode_of(instruction) == kDecorate && instruction[2] == kBinding) {
        const auto bound = std::ranges::find(tailoring.slots, instruction[3]);
        result.back() = bound == tailoring.slots.end() ? 0 : bound - tailoring.slots.begin();
      } else if (opcode_of(instruction) == kEntryPoint) {
        for (const Word width : tailoring.nearest_widths)
          result.insert(result.end(), {first_word(kExecutionMode, 4), instruction[2], kNearestMode, width});
      }
    }
    result.insert(result.end(), code_.begin(), code_.end());
    return result;
  }

 private:
  void evaluate_constants(const std::map<Word, Word>& constants) {
    for (const Instruction& instruction : globals_) {
      const Word opcode = opcode_of(instruction);
      if (opcode == kDecorate && instruction[2] == kSpecId && constants.contains(instruction[3])) {
        values_[instruction[1]] = constants.at(instruction[3]);
      } else if (opcode == kTrue || opcode == kFalse || opcode == kSpecTrue || opcode == kSpecFalse) {
        values_[instruction[2]] = values_[instruction[2]].value_or(opcode == kTrue || opcode == kSpecTrue) != 0;
      } else if ((opcode == kConstant || opcode == kSpecConstant) && instruction.size() == 4) {
        values_[instruction[2]] = values_[instruction[2]].value_or(instruction[3]);
      } else if (opcode == kSpecOp) {
        std::vector<Word> operands;
        for (const Word id : instruction.subspan(4)) {
          if (id < values_.size() && values_[id]) operands.push_back(*values_[id]);
        }
        if (operands.size() + 4 == instruction.size()) values_[instruction[2]] = evaluate(instruction[3], operands);
      }
    }
  }

  void find_blocks() {
    Word function = 0;
    const Instruction* label = nullptr;
    for (const Instruction& instruction : functions_) {
      const Word opcode = opcode_of(instruction);
      if (opcode == kFunction) function = instruction[2];
      if (opcode == kLabel) {
        label = &instruction;
        entry_blocks_.try_emplace(function, instruction[1]);
      }
      if (opcode >= kBranch && opcode <= kUnreachable) blocks_[(*label)[1]] = {label, &instruction + 1};
    }
  }

  /// The only successor of a block that ends in an `if` on a constant.
  std::optional<Word> decided_target(Instructions block) const {
    const Instruction last = block.back();
    if (opcode_of(last) != kBranchIf || opcode_of(block[block.size() - 2]) != kSelectionMerge || !values_[last[1]]) {
      return std::nullopt;
    }
    return *values_[last[1]] != 0 ? last[2] : last[3];
  }

  void mark_live(Word entry) {
    for (std::vector<Word> pending{entry}; !pending.empty();) {
      const Word label = pending.back();
      pending.pop_back();
      if (live_[label]) continue;
      live_[label] = true;
      const auto go_to = [&](Word target) {
        edges_.emplace(label, target);
        pending.push_back(target);
      };
      const std::optional<Word> decided = decided_target(blocks_[label]);
      if (decided) go_to(*decided);
      for (const Instruction& instruction : blocks_[label].first(blocks_[label].size() - (decided ? 2 : 0))) {
        const Word opcode = opcode_of(instruction);
        if (opcode == kExtInst || (opcode >= kFirstArithmetic && opcode <= kLastArithmetic))
          live_[instruction[2]] = true;
        if (can_be_fused(opcode)) fusable_.push_back(instruction[2]);
        if (opcode == kCall) pending.push_back(entry_blocks_.at(instruction[3]));
        if (opcode == kSelectionMerge || opcode == kLoopMerge) stubs_[instruction[1]] = {first_word(kUnreachable, 1)};
        if (opcode == kLoopMerge) stubs_[instruction[2]] = {first_word(kBranch, 2), label};
        if (opcode == kBranch) go_to(instruction[1]);
        if (opcode == kBranchIf) std::ranges::for_each(instruction.subspan(2, 2), go_to);
        for (std::size_t i = 2; opcode == kSwitch && i < instruction.size(); i += 2) go_to(instruction[i]);
      }
    }
  }

  void write(Instruction instruction) { code_.insert(code_.end(), instruction.begin(), instruction.end()); }

  void write_block(Instructions block) {
    const Word label = block[0][1];
    const std::optional<Word> decided = decided_target(block);
    for (const Instruction& instruction : block.first(block.size() - (decided ? 2 : 0))) {
      if (opcode_of(instruction) != kPhi) {
        write(instruction);
        continue;
      }
      const std::size_t start = code_.size();
      write(instruction.first(3));
      for (std::size_t i = 3; i < instruction.size(); i += 2) {
        if (edges_.contains({instruction[i + 1], label})) write(instruction.subspan(i, 2));
      }
      code_[start] = first_word(kPhi, code_.size() - start);
    }
    if (decided) code_.insert(code_.end(), {first_word(kBranch, 2), *decided});
  }

  void write_function(const Instruction* next) {
    for (; opcode_of(*next) != kLabel; ++next) write(*next);
    for (; opcode_of(*next) == kLabel; next += blocks_[(*next)[1]].size()) {
      const Word label = (*next)[1];
      if (live_[label]) {
        write_block(blocks_[label]);
      } else if (stubs_.contains(label)) {
        write(*next);
        write(stubs_[label]);
      }
    }
    write(*next);
  }

  Instruction header_;
  std::vector<Instruction> instructions_;
  Instructions globals_, functions_;
  std::map<Word, Word> entry_blocks_;  ///< Of each function.
  // By id.
  std::vector<std::optional<Word>> values_;
  std::vector<Instructions> blocks_;
  std::vector<bool> live_;  ///< For labels, and for arithmetic.

  std::set<std::pair<Word, Word>> edges_;
  /// A loop or an `if` names the blocks that end it, which must then exist even if nothing reaches them.
  std::map<Word, std::vector<Word>> stubs_;
  std::vector<Word> fusable_;  ///< The results of live float sums and products.
  std::vector<Word> code_;
};

}  // namespace

std::vector<Word> tailored_code(std::span<const Word> spirv, const Tailoring& tailoring) {
  return Pruner(spirv, tailoring.constants).prune(tailoring);
}

}  // namespace runner
