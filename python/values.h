#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "tasks/predictor.h"

// Between Python's values and the library's. All of these need the GIL.
namespace runner::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8, as a model's names may have, make the round trip.
nb::str to_text(std::string_view text);
std::string from_text(nb::handle text);

/// It shares the tensor's memory, unless the tensor is declared to have another type.
nb::object to_array(const Tensor& tensor);
/// A list of names, each with a dense array of float32 or int32. Large arrays are not copied if `may_borrow`, so the
/// list must then outlive the result.
std::vector<NamedTensor> from_arrays(nb::handle named_arrays, bool may_borrow);

/// Takes what `to_input` in _prediction.py makes.
Predictor::Input from_input(nb::handle input);
/// Takes the dictionary that `InferenceSession` makes of its keywords.
PredictorSettings from_settings(const nb::dict& given);

/// An instance of the class for its exit code.
nb::object to_exception(const Error& error);

}  // namespace runner::python
