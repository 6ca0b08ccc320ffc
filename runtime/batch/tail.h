#pragma once

#include <functional>

#include "core/model/model.h"

namespace runner {

struct PictureConversion;

/// What a model takes and gives for one item.
struct ItemTypes {
  std::vector<TensorType> inputs, outputs;
  std::vector<AxisOrder> orders;                  ///< Of the outputs.
  const PictureConversion* conversion = nullptr;  ///< Of the first input, if that is a picture.
};

/// Work that the device does on a model's outputs, so that only its small results have to cross the bus.
struct Tail {
  /// Gets a batch's outputs, with the items one after another. Each result has a first axis of items. It may give no
  /// results, and may be called from several threads.
  std::function<std::vector<ValueId>(GraphBuilder&, std::span<const ValueId>, const ItemTypes&)> add;
  bool keeps_outputs = true;  ///< Otherwise large outputs stay on the device, if there are results to stand for them.
  /// If set, it may find that an item's results can't stand for its outputs after all. It then gets those instead.
  std::function<bool(std::span<const Tensor>)> suffices;
};

/// What became of one item.
struct Outcome {
  std::vector<Tensor> outputs;  ///< Empty if they stayed on the device.
  std::vector<AxisOrder> orders;
  std::vector<TensorType> types;  ///< Of the outputs.
  std::vector<Tensor> reduced;    ///< The tail's results, with a first axis of 1. Empty if there are none that suffice.
  std::vector<Index> nonfinite;   ///< If the outputs stayed on the device: how many NaNs and infinities each holds.
  std::exception_ptr failure;
};

}  // namespace runner
