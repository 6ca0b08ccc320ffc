#include "runtime/vulkan/program_pipelines.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime/vulkan/state.h"

namespace runner {
namespace {

/// A size that has run this often is likely to stay. The larger a program, the more each run on generic pipelines
/// loses.
int runs_that_show_use(const Program& program) {
  constexpr double kFewestRuns = 8, kMostRuns = 32, kFlopsWorthCompilingFor = 1e12;
  double flops = 1;
  for (const Dispatch& dispatch : program.dispatches) flops += dispatch.flops;
  return static_cast<int>(std::clamp(kFlopsWorthCompilingFor / flops, kFewestRuns, kMostRuns));
}

}  // namespace

void ProgramPipelines::acquire() {
  current_ = device_.pipelines.acquire(program_.dispatches);
  runs_to_wait_ = runs_that_show_use(program_);
}

void ProgramPipelines::upload_sizes() {
  if (generic_count() == 0) return;
  std::vector<std::uint32_t> words(1);  // A buffer can't be empty.
  for (const DispatchPipeline& each : current_) {
    first_sizes_.push_back(std::ssize(words));
    words.insert(words.end(), each.sizes.begin(), each.sizes.end());
  }
  const Memory memory = device_.limits.unified_memory       ? Memory::Unified
                        : device_.limits.mappable_bytes > 0 ? Memory::Mapped
                                                            : Memory::Host;
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  std::memcpy(sizes_.emplace(device_.allocator, memory, std::ssize(bytes)).range().mapped, bytes.data(), bytes.size());
}

Index ProgramPipelines::groups(int dispatch) const {
  const Dispatch& own = program_.dispatches[dispatch];
  return current_[dispatch].is_generic ? own.generic->groups : own.groups;
}

std::optional<std::pair<Range, Index>> ProgramPipelines::sizes(int dispatch) const {
  if (!current_[dispatch].is_generic) return std::nullopt;
  return std::pair(sizes_->range(), first_sizes_[dispatch]);
}

Index ProgramPipelines::distinct_count() const {
  std::set<const Pipeline*> distinct;
  for (const DispatchPipeline& each : current_) distinct.insert(each.pipeline.get());
  return std::ssize(distinct);
}

Index ProgramPipelines::generic_count() const {
  return std::ranges::count(current_, true, &DispatchPipeline::is_generic);
}

bool ProgramPipelines::count_run() {
  if (!sizes_ || specialising_) return ready_;
  runs_to_wait_ = std::max(runs_to_wait_ - 1, 0);
  if (runs_to_wait_ > 0 || device_.pipelines.specialising.test_and_set()) return false;
  specialising_.emplace([this](const std::stop_token& stop) {
    try {
      specialised_ = device_.pipelines.specialise(program_.dispatches, stop);
      ready_ = !specialised_.empty();
    } catch (const std::exception&) {
      ready_ = false;  // The generic pipelines go on giving the same results.
    }
    device_.pipelines.specialising.clear();
  });
  return false;
}

void ProgramPipelines::take_specialised() {
  specialising_.reset();
  current_ = std::move(specialised_);
  sizes_.reset();
  ready_ = false;
}

}  // namespace runner
