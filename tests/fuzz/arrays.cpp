// Tensor files: .npy, .npz and text.
#include <algorithm>

#include "core/base/text.h"
#include "tasks/files/tensor_file.h"
#include "tests/fuzz/fuzz.h"

namespace runner {
namespace {

void expect_round_trip(const Tensor& tensor) {
  const Tensor again = parse_npy(as_bytes(to_npy(tensor)));
  expect(again.type() == tensor.type() && std::ranges::equal(again.words(), tensor.words()),
         "an array reads back the same");
}

void exercise(std::span<const std::byte> file) {
  if (as_text(file).starts_with("PK")) {
    for (const NamedTensor& array : parse_npz(file)) expect_round_trip(array.tensor);
  } else if (as_text(file).starts_with("\x93")) {
    expect_round_trip(parse_npy(file));
  } else {
    doubt_about_commas(as_text(file), DType::Float32);
    expect_round_trip(parse_text_values(as_text(file), static_cast<DType>(file.size() % 4)));
  }
}

}  // namespace
}  // namespace runner

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  runner::allowing_refusal([&] { runner::exercise(runner::fuzz_bytes(data, size)); });
  return 0;
}
