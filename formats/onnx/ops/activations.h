#pragma once

#include "formats/onnx/layer.h"

namespace runner::from_onnx {

/// An activation, by its op's name. Recurrent layers and fused ops name theirs so too.
struct Activation {
  std::string_view name;
  Term (*function)(const Term& x, float alpha, float beta);
  /// The attributes that give the parameters which it takes, and their defaults.
  std::array<std::string_view, 2> attributes = {};
  std::array<float, 2> defaults = {};
};

/// Fails for one that we don't have. Case doesn't matter.
const Activation& activation_named(std::string_view name);

}  // namespace runner::from_onnx
