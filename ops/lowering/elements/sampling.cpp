#include "ops/lowering/elements/repeats.h"
#include "ops/lowering/general.h"

namespace runner {
namespace {

constexpr Index kSamplingThreads = 128;

/// Gives an image of N, H, W and something a depth of 1.
View as_volume(View view) {
  if (view.rank() == 5) return view;
  view.shape.insert(view.shape.begin() + 1, 1);
  view.strides.insert(view.strides.begin() + 1, 0);
  return view;
}

/// Channels stay last if they are, unless the readers want otherwise.
Result sampled_result(Lowering& lowering, const Node& node) {
  const View source = lowering.view(node.inputs[0]);
  const Order order = source.order().back() == 1 ? axis_last(source.rank(), 1) : row_major(source.rank());
  return lowering.result(node, lowering.preferred_order(node.output, order));
}

/// Binds what shaders/elements/pixels.glsl declares, and adds the dispatch.
void sample_pixels(Lowering& lowering, const Node& node, Launch& launch) {
  const View source = lowering.view(node.inputs[0]);
  const Order channels_last = axis_last(source.rank(), 1);
  Result result = sampled_result(lowering, node).permuted(channels_last);
  for (View& view : result.views) view = as_volume(view);
  const View x = as_volume(source.permuted(channels_last));
  launch.set("PLANAR", result.output().strides.back() != 1);
  launch.set_extent("SOURCE_DEPTH", x.shape[1]).set("SOURCE_HEIGHT", x.shape[2]).set("SOURCE_WIDTH", x.shape[3]);
  lowering.add(over_units(launch.read("x", x).result(result), result.output().shape, 4));
}

void pool_boxes(Lowering& lowering, const Node& node, const RoiAlign& align, bool whole_pixels) {
  Launch launch("roi", kSamplingThreads);
  launch.set("IMAGES", lowering.graph().shape(node.inputs[0])[0]).set_float("SCALE", align.scale);
  launch.set("HOW", align.kind == Pool::Kind::Max ? kLargest : kSum).set("WHOLE_PIXELS", whole_pixels);
  launch.set("SAMPLES", align.samples).set("ALIGNED", align.aligned);
  launch.read("boxes", lowering.view(node.inputs[1])).read("images", lowering.view(node.inputs[2]), 1);
  sample_pixels(lowering, node, launch);
}

}  // namespace

void lower(Lowering& lowering, const Node& node, const Resize& resize) {
  if (const std::optional<Shape> blocks = repeated_blocks(lowering.graph(), node)) {
    const View pixels = lowering.view(node.inputs[0]).reshaped(one_pixel_a_block(*blocks)).value();
    map_elements(lowering, pixels.broadcast(*blocks), sampled_result(lowering, node).split(*blocks));
    return;
  }
  Launch launch("resize", kSamplingThreads);
  launch.set("FILTER", static_cast<Index>(resize.filter));
  launch.set_float("ROW_STEP", resize.step[0]).set_float("COLUMN_STEP", resize.step[1]);
  launch.set_float("ROW_OFFSET", resize.offset[0]).set_float("COLUMN_OFFSET", resize.offset[1]);
  sample_pixels(lowering, node, launch);
}

void lower(Lowering& lowering, const Node& node, const GridSample& sample) {
  const View grid = lowering.view(node.inputs[1]);
  Launch launch("grid_sample", kSamplingThreads);
  launch.set("AXES", grid.shape.back()).set("NEAREST", sample.nearest).set("ALIGN_CORNERS", sample.align_corners);
  launch.set("PADDING", static_cast<Index>(sample.padding)).read("grid", as_volume(grid), 1);
  sample_pixels(lowering, node, launch);
}

void lower(Lowering& lowering, const Node& node, const RoiAlign& align) {
  pool_boxes(lowering, node, align, false);
}

void lower(Lowering& lowering, const Node& node, const RoiPool& pool) {
  pool_boxes(lowering, node, {.kind = Pool::Kind::Max, .scale = pool.scale}, true);
}

void lower(Lowering& lowering, const Node& node, const Resample& resample) {
  const View bytes = lowering.view(node.inputs[0]);
  const Result result =
      lowering.result(node, lowering.preferred_order(node.output, row_major(4))).permuted(axis_last(4, 1));
  Launch launch("resample", kSamplingThreads);
  launch.set("FILTER", static_cast<Index>(resample.filter)).set("COLOR", static_cast<Index>(resample.color));
  launch.set_float("BORDER", resample.border)
      .set("BYTE_COUNT", 4 * bytes.shape[0])
      .set("MAX_SIDE", PictureFrame::kMaxSide);
  launch.read("bytes", bytes, 1).read("frames", lowering.view(node.inputs[1]), 1).result(result);
  lowering.add(over_units(launch, result.output().shape, 4));
}

}  // namespace runner
