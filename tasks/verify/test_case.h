#pragma once

#include "tasks/input/sample.h"

namespace runner {

/// One tensor that a check must compare.
struct Expectation {
  std::string name;
  /// Text is read as the result's type, since floats don't hold every integer. Fails if it can't be read.
  std::function<Tensor(DType)> values;
  std::string problem;         ///< Why there are no values.
  Index stride = 1;            ///< The values are every `stride`-th element of the tensor.
  bool channels_last = false;  ///< The values of an image are N,H,W,C, whatever the tensor's own order.
};

Expectation expecting(const std::string& name, const Tensor& values);

struct TestCase {
  std::vector<Feed> feeds;
  std::string source;  ///< Of the expectations. Empty if the host reference has to give them.
  std::vector<Expectation> expectations;
  ModelPtr original;  ///< Gives the expectations, if it is set: the model that the checked one was converted from.
};

// In these, bad inputs are errors, and an expectation that can't be read only notes its problem. `wanted` names the
// tensors to compare. If it is empty, they are the outputs and whatever else the file holds.

/// A folder with inputs.npz and expected.npz, or one of MNN's test folders.
TestCase read_case_folder(const std::filesystem::path& folder, const Model& model, const SampleReader& reader,
                          std::span<const std::string> wanted);
/// An .npz, or an .npy or .txt for a single tensor.
std::vector<Expectation> read_expected_file(const std::filesystem::path& path, const Model& model,
                                            std::span<const std::string> wanted);

bool has_tensor(const Model& model, const std::string& name);

}  // namespace runner
