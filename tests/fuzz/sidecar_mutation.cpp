// Mutates JSON value by value, with the words that sidecars and metadata use.
#include "core/base/text.h"
#include "tasks/files/json.h"
#include "tests/fuzz/mutation.h"

namespace runner::fuzzing {
namespace {

std::string any_word(Dice& dice, std::string_view words) {
  auto choices = split(words, ' ');
  std::string word(dice.any_in(choices));
  if (dice.one_in(8)) mutate_bytes(word, 8);
  return word;
}

std::string any_key(Dice& dice) {
  return any_word(dice,
                  "version task labels preprocess source preset size fit filter color crop_fraction border mean std "
                  "pixel_mean pixel_scale imgsz names 0 1 2 -1");
}

Json any_value(Dice& dice) {
  switch (dice.below(6)) {
    case 0: return dice.any_of<Json>({Json(), true, Json::object(), Json::array()});
    case 1: return dice.any_of<std::int64_t>({-1, 0, 1, 3, 224, 255, 16384, 1 << 28, INT64_MAX, INT64_MIN});
    case 2: return dice.any_of<double>({-0.5, 1e-320, 1e-40, 0.01, 0.5, 1, 255, 9e29, 1e39, 1e308});
    case 3: return Json::array({any_value(dice), 0.5, 1});
    default:
      return any_word(dice,
                      "classify detect segment image raw imagenet inception clip caffe yolo unit pixels stretch crop "
                      "letterbox none nearest bilinear bicubic linear rgb bgr gray 1x1 268435456x1 31x7 a.txt ../a /a");
  }
}

void mutate(Dice& dice, Json& value) {
  if (!value.is_structured()) {
    value = any_value(dice);
    return;
  }
  if (value.empty() || dice.one_in(3)) {
    (value.is_object() ? value[any_key(dice)] : value[value.size()]) = any_value(dice);
    return;
  }
  const auto entry = std::next(value.begin(), static_cast<std::ptrdiff_t>(dice.below(value.size())));
  if (dice.one_in(4)) {
    value.erase(entry);
  } else {
    mutate(dice, *entry);
  }
}

}  // namespace
}  // namespace runner::fuzzing

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  using namespace runner;
  fuzzing::Dice dice(seed);
  Json root = Json::parse(data, data + size, nullptr, false);
  if (root.is_discarded() || dice.one_in(4)) return LLVMFuzzerMutate(data, size, max_size);
  fuzzing::mutate(dice, root);
  return fuzzing::deliver(json_line(root), data, max_size);
}
