#pragma once

#include "formats/mnn/layer.h"

// What the layout tags of MNN's tensors mean to the ops that heed them.
namespace runner::from_mnn {

ValueId convert_layout(GraphBuilder& graph, ValueId x, Layout from, Layout to);
/// Input `index` as N,C,H,W. Missing trailing axes get extent 1.
ValueId image_input(const Layer& layer, int index);
/// From N,C,H,W back to the layout of input 0, and to its rank if that loses nothing.
ValueId like_image_input(const Layer& layer, ValueId image);
/// A vector, shaped to broadcast along the channels of input 0. A single value suits any input.
ValueId per_channel(const Layer& layer, ValueId vector);

/// The type and layout that a static model fixes for one of the layer's outputs.
const mnn::Blob& frozen_blob(const Layer& layer, int output);
TensorType type_of(const mnn::Blob& blob);

}  // namespace runner::from_mnn
