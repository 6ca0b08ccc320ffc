// Sidecars and the metadata inside a model, through to the preprocessing that they ask for.
#include "core/base/text.h"
#include "tasks/input/framing.h"
#include "tasks/input/metadata.h"
#include "tests/fuzz/fuzz.h"

namespace runner {
namespace {

void apply(const ModelNotes& notes) {
  const ModelInput inputs[] = {{"open", DType::Float32, {1, 3, -1, -1}},
                               {"grey", DType::UInt8, {1, 28, 28, 1}, AxisOrder::Nhwc}};
  for (const ModelInput& input : inputs) {
    allowing_refusal([&] {
      const Preprocessing preprocessing = choose_preprocessing(input, false, std::span(&notes, 1));
      expect(preprocessing.scale.size() == preprocessing.mean.size(), "every channel has a mean and a scale");
      expect(!settings_of(preprocessing).empty(), "it can be described");
      const PictureFrame frame = frame_picture({.width = 640, .height = 3}, preprocessing).frame;
      for (const int side : {frame.resized_width, frame.resized_height}) {
        expect(side >= 1 && side <= PictureFrame::kMaxSide, "kernels take the resized picture");
      }
    });
  }
}

}  // namespace
}  // namespace runner

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace runner;
  const std::string_view text = as_text(fuzz_bytes(data, size));
  allowing_refusal([&] { apply(parse_sidecar(text)); });
  const std::string copy(text);
  allowing_refusal([&] { apply(read_metadata({.biz_code = copy}, {})); });
  allowing_refusal(
      [&] { apply(read_metadata({.metadata = {{"task", "pose"}, {"imgsz", "64"}, {"names", copy}}}, {})); });
  return 0;
}
