#pragma once

#include "core/model/model.h"

namespace runner {

/// A tensor of one run that is an input of the next.
struct StateLink {
  std::string output, input;
  std::optional<Tensor> first;  ///< What the first run takes, in place of zeros.
};

struct StateSettings {
  std::vector<StateLink> links;
  /// How many positions the attention layers keep, if the model `caches_attention`. With 0 they keep none.
  Index cache_length = 0;
};

/// A model whose state passes from run to run, as callers see it: without the inputs and outputs that carry the state.
/// A trace of it is that of a first run. `StatefulSession` does the others.
class StatefulModel : public Model {
 public:
  /// Fails with `Fault::Usage` if a link names no input or no tensor, or if there is no attention to cache.
  StatefulModel(ModelPtr model, StateSettings settings);

  const ModelSummary& summary() const override { return summary_; }
  Digest digest() const override;

  /// The model with all its inputs and outputs.
  const ModelPtr& whole() const { return whole_; }
  const std::vector<StateLink>& links() const { return settings_.links; }
  const ModelInput& input_of(const StateLink& link) const;
  Index cache_length() const { return settings_.cache_length; }

  /// Fails with `Fault::BadInput` unless the link's input takes a tensor of this type.
  void check(const StateLink& link, const TensorType& type) const;

  /// Exported decoders give a batch of none for the keys and values that they didn't compute anew.
  bool means_unchanged(const StateLink& link, const TensorType& type) const;

  /// A file doesn't say whether an open axis of the state holds a history, which starts empty, or is broadcast.
  enum class Guess : std::uint8_t { History, Broadcast };
  /// The type of the zeros that a link's input first takes, beside inputs of these shapes.
  TensorType first_type(const StateLink& link, std::span<const Shape> inputs, Guess guess) const;

  /// The whole model's inputs, from this one's and one value for each link.
  template <typename Item>
  std::vector<Item> whole_inputs(std::span<const Item> inputs, std::span<const Item> state) const {
    std::vector<Item> all;
    all.reserve(link_of_input_.size());
    auto next = inputs.begin();
    for (const int link : link_of_input_) all.push_back(link < 0 ? *next++ : state[link]);
    return all;
  }

 private:
  Trace add_to(GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
               std::span<const std::string> wanted) const override;

  ModelPtr whole_;
  StateSettings settings_;
  std::vector<int> link_of_input_;  ///< For each of the whole model's inputs. -1 for none.
  ModelSummary summary_;
};

/// Whether a shape is one that the input is declared to take.
bool takes_shape(const ModelInput& input, const Shape& shape);

/// The model itself, if the settings give it no state.
ModelPtr with_state(ModelPtr model, StateSettings settings);

}  // namespace runner
