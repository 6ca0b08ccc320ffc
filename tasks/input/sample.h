#pragma once

#include "tasks/files/npy.h"
#include "tasks/input/framing.h"

namespace runner {

/// One item, ready for a model.
struct Sample {
  std::vector<Feed> feeds;                 ///< One for each of the model's inputs.
  std::optional<Framing> framing;          ///< Of the first input that has a picture's shape.
  std::shared_ptr<const Picture> picture;  ///< That input, if it is a picture.
  std::optional<SoundExtent> sound;        ///< Of the first input that is a sound.
};

/// Inputs are known by their names.
struct InputSettings {
  std::map<std::string, Shape> shapes;        ///< In place of the declared ones.
  std::map<std::string, std::string> shared;  ///< Files that every sample has.
  /// Called when an input first gets a picture.
  std::function<void(const Preprocessing&)> on_preprocessing;
  Listener warn;
};

/// Reads the files that users name into samples for one model. It must outlive them.
class SampleReader {
 public:
  /// Reads the shared files.
  SampleReader(const Model& model, const InputSettings& settings, std::vector<ModelNotes> notes);
  ~SampleReader();

  /// `path` gives the inputs that aren't shared, and is empty if there are none. Errors don't name it.
  /// Several threads may call this.
  Sample read(const std::string& path) const;
  /// As that, for a file that is in memory.
  Sample read(const std::string& path, std::string_view content) const;

  /// With the given shapes and the size of pictures applied. An extent that each file decides is -1.
  std::vector<TensorType> types() const;
  /// Of the first input that takes pictures, or null. Fails if the notes don't suit that input.
  const Preprocessing* preprocessing() const;
  /// Stands for the shared files' content.
  Digest shared_digest() const;

 private:
  struct Slot;
  struct Reading;
  Slot& slot_named(const std::string& name);
  const Preprocessing& preprocessing_of(const Slot& slot) const;
  Reading read_feed(const Slot& slot, const std::string& path, std::string_view content) const;
  std::string names() const;

  std::vector<ModelNotes> notes_;
  std::function<void(const Preprocessing&)> on_preprocessing_;
  Listener warn_;
  std::vector<Slot> slots_;
};

/// As "'x' (1x3x?x?), 'y' (2)".
std::string describe_inputs(std::span<const ModelInput> inputs);

}  // namespace runner
