#pragma once

#include "runtime/vulkan/commands.h"
#include "runtime/vulkan/landings.h"
#include "runtime/vulkan/workspace.h"

namespace runner {

/// Brings a program's outputs to the host. Small ones arrive with the inference, in the workspace. Large ones are
/// copied after it, each time to a landing that is vacant then, and are handed over there.
class Download {
 public:
  Download(Device::State& device, const Program& program, const Workspace& workspace);

  /// Call these after the inference's `submit` and `wait`.
  void submit(const Delivery& delivery);
  void wait();
  bool settle() noexcept;
  Pace pace() const { return delivery_.pace; }

  /// Valid from `wait` to the next `submit` or `take`.
  std::span<const std::byte> output(std::size_t index) const;
  std::vector<Tensor> take();

 private:
  /// An output that goes to a landing.
  struct Place {
    std::size_t landing = 0;
    Index offset = 0;
  };
  void find_places();
  std::unique_ptr<Commands>& commands() { return pace() == Pace::Overlapped ? aside_ : behind_; }

  Device::State& device_;
  const Program& program_;
  const Workspace& workspace_;
  Delivery delivery_;  ///< Of the latest run.
  std::map<BufferId, Place> places_;
  /// There are several only if one allocation can't hold all the outputs.
  std::vector<std::shared_ptr<const Landing>> landings_;
  std::unique_ptr<Commands> behind_, aside_;  ///< For the inference's queue, and for the transfer queue.
};

}  // namespace runner
