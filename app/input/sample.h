#pragma once

#include "app/files/npy.h"
#include "app/input/framing.h"

namespace runner {

/// The value of one model input: a tensor, or a picture that the device will turn into one.
struct Feed {
  TensorType type;  ///< As the model sees it.
  Tensor tensor;
  std::shared_ptr<const Picture> picture;
  const Preprocessing* preprocessing = nullptr;  ///< Set with `picture`, as is `framing`.
  Framing framing;
};

/// One feed for each of a model's inputs.
using Sample = std::vector<Feed>;

/// Reads the files that users name into samples for one model. It must outlive them.
class SampleReader {
 public:
  /// Reads the `-i` files, which every sample shares.
  SampleReader(const Model& model, const Options& options, std::vector<ModelNotes> notes);
  ~SampleReader();

  /// `path` gives the inputs that `-i` doesn't, and is empty if there are none. Errors don't name it.
  /// Several threads may call this.
  Sample read(const std::string& path) const;

  /// With `--shape` and the size of pictures applied. An extent that each file decides is -1.
  std::vector<TensorType> types() const;
  /// Of the first input that takes pictures, or null. Fails if the flags don't suit that input.
  const Preprocessing* preprocessing() const;
  /// Stands for the `-i` files' content.
  Digest shared_digest() const;

 private:
  struct Slot;
  Slot& slot_named(std::string_view assignment, std::string_view flag, std::string& value);
  const Preprocessing& preprocessing_of(const Slot& slot) const;
  Feed read_feed(const Slot& slot, const std::string& path, std::string_view content) const;
  std::string names() const;

  std::vector<ModelNotes> notes_;
  std::vector<Slot> slots_;
};

/// Preprocesses a sample's pictures.
std::vector<Tensor> to_tensors(const Sample& sample, Evaluator& evaluator);

// For commands that need a single sample. Errors name the file.
std::vector<Tensor> load_inputs(const Model& model, const Options& options, const std::string& path,
                                Evaluator& evaluator);
std::vector<TensorType> input_types(const Model& model, const Options& options);

/// As `to_string`, with "?" for an open extent.
std::string describe_shape(const Shape& shape);

}  // namespace runner
