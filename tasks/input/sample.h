#pragma once

#include "tasks/files/npy.h"
#include "tasks/input/framing.h"

namespace runner {

/// One item, ready for a model.
struct Sample {
  std::vector<Feed> feeds;                       ///< One for each of the model's inputs.
  std::optional<Framing> framing;                ///< Of the first input that has a picture's shape.
  std::shared_ptr<const Picture> picture;        ///< That input, if it is a picture.
  std::optional<SoundExtent> sound;              ///< Of the first input that is a sound.
  const Preprocessing* preprocessing = nullptr;  ///< Of the input that has the framing, if its notes suit it.
};

/// Inputs are known by their names.
struct InputSettings {
  std::map<std::string, Shape> shapes;        ///< In place of the declared ones.
  std::map<std::string, std::string> shared;  ///< Files that every sample has.
  /// Called when an input first gets a picture.
  std::function<void(const Preprocessing&)> on_preprocessing;
  Listener warn;
  Listener explain;  ///< Told what was inferred from the model.
};

/// Reads the files that users name into samples for one model, which must outlive it, as it must them.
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

  Sample read(Picture picture) const;
  /// One array for each input that isn't shared, by name. A sole input's may have no name.
  Sample read(const std::vector<NamedTensor>& arrays) const;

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
  const Preprocessing* try_preprocessing(const Slot& slot) const;
  const Preprocessing& preprocessing_of(const Slot& slot) const;
  Reading read_feed(const Slot& slot, const std::string& path, std::string_view content) const;
  Framing frame(const Slot& slot, const Picture& picture) const;
  Reading picture_feed(const Slot& slot, const std::shared_ptr<const Picture>& picture) const;
  Sample assemble(const std::function<Reading(const Slot&)>& read_slot) const;
  void require_open_slots(bool has_several_arrays) const;
  std::string names() const;

  const Model& model_;
  std::vector<ModelNotes> notes_;
  std::function<void(const Preprocessing&)> on_preprocessing_;
  Listener warn_, explain_;
  std::vector<Slot> slots_;
};

/// As "'x' (1x3x?x?), 'y' (2)".
std::string describe_inputs(std::span<const ModelInput> inputs);

}  // namespace runner
