#include "tasks/verify/compare.h"

#include <algorithm>
#include <cmath>

#include "core/base/format.h"

namespace runner {
namespace {

/// Fewer elements say too little about the size of their neighbours' errors.
constexpr Index kSmallestSlice = 16;

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// The largest finite magnitudes in a tensor: in all, and at each position along each axis.
class Scales {
 public:
  Scales(const Tensor& values, const Shape& shape, bool local) {
    const Strides strides = row_major_strides(shape);
    for (std::size_t axis = 0; local && axis < shape.size(); ++axis) {
      if (shape[axis] > 1 && values.size() / shape[axis] >= kSmallestSlice) {
        axes_.push_back({strides[axis], std::vector<double>(shape[axis])});
      }
    }
    for (Index i = 0; i < values.size(); ++i) {
      const double size = std::abs(values.number(i));
      if (!std::isfinite(size)) continue;
      largest_ = std::max(largest_, size);
      for (Axis& axis : axes_) axis.largest[axis.position(i)] = std::max(axis.largest[axis.position(i)], size);
    }
  }

  double at(Index element) const {
    double scale = largest_;
    for (const Axis& axis : axes_) scale = std::min(scale, std::max(1.0, axis.largest[axis.position(element)]));
    return scale;
  }

 private:
  struct Axis {
    Index stride;
    std::vector<double> largest;
    Index position(Index element) const { return element / stride % std::ssize(largest); }
  };
  double largest_ = 0;
  std::vector<Axis> axes_;
};

}  // namespace

Tolerance default_tolerance(Precision precision) {
  const double limit = precision == Precision::Fp32 ? 1e-3 : precision == Precision::Fp16 ? 5e-2 : 2e-1;
  return {.whole = limit, .of_scale = limit, .local_scale = true};
}

Finding compare(const std::string& name, const Tensor& got, const Tensor& expected, const Tolerance& tolerance) {
  const Shape expected_shape = squeezed(expected.shape());
  if (got.size() != expected.size() || (expected_shape.size() > 1 && expected_shape != squeezed(got.shape()))) {
    return {name, false,
            format("is {} ({} values), and {} ({} values) is expected", to_string(got.shape()), got.size(),
                   to_string(expected.shape()), expected.size())};
  }
  const Scales scales(expected, got.shape(), tolerance.local_scale);
  const bool exact = got.dtype() == DType::Int32;
  double error_squares = 0, squares = 0, worst_excess = 0;
  Index wrong = 0, worst = 0;
  for (Index i = 0; i < got.size(); ++i) {
    const double value = got.number(i), wanted = expected.number(i);
    if (!std::isfinite(value) || !std::isfinite(wanted)) {
      const bool same = value == wanted || (std::isnan(value) && std::isnan(wanted));
      if (same && tolerance.allow_nonfinite) continue;
      return {name, false, format("is not finite: element {} is {:g}, and {:g} is expected", i, value, wanted)};
    }
    const double error = std::abs(value - wanted);
    error_squares += error * error;
    squares += wanted * wanted;
    const double allowed =
        tolerance.absolute + tolerance.relative * std::abs(wanted) + (exact ? 0 : tolerance.of_scale * scales.at(i));
    if (error <= allowed) continue;
    ++wrong;
    if (error - allowed > worst_excess) std::tie(worst_excess, worst) = std::pair(error - allowed, i);
  }

  const double relative_error = error_squares == 0 ? 0 : std::sqrt(error_squares / squares);
  std::string detail = format("{}, relative error {:.1e}", to_string(got.shape()), relative_error);
  if (std::isfinite(tolerance.whole)) detail += format(" (limit {:.0e})", tolerance.whole);
  if (wrong > 0) {
    detail += format("; {} of {} values are off, and element {} is {:.7g} for {:.7g}", wrong, got.size(), worst,
                     got.number(worst), expected.number(worst));
  }
  return {name, wrong == 0 && relative_error <= tolerance.whole, detail, relative_error};
}

Finding compare_runs(std::span<const Tensor> first, std::span<const Tensor> second) {
  const bool same = std::ranges::equal(first, second, [](const Tensor& a, const Tensor& b) {
    return a.type() == b.type() && std::ranges::equal(a.words(), b.words());
  });
  return {"second run", same, same ? "identical bits" : "the same input gave different bits"};
}

}  // namespace runner
