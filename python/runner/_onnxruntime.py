"""The names that scripts written for ONNX Runtime use, beside its session."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

PROVIDER = "VulkanExecutionProvider"
ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


def tensor_type(element: str) -> str:
    return f"tensor({ONNX_TYPE_NAMES.get(element, element)})"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open extent is its name, or None. The shape is empty if even the rank is unknown."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    description: str
    custom_metadata_map: dict[str, str]
    domain: str
    graph_description: str
    version: int


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class _Ignored:
    """Takes any attribute. ONNX Runtime's threads, arenas and logs have no counterpart here."""

    log_severity_level: int = -1

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)


class SessionOptions(_Ignored):
    """Accepted, and without effect. The runner's own settings are keywords of `InferenceSession`."""

    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads = 0
    inter_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Has no effect: each run is compiled for its own shapes."""


class RunOptions(_Ignored):
    """Accepted, and without effect."""


class OrtValue:
    """An array in the host's memory, whichever device is named. To keep a tensor on the device, make it state."""

    def __init__(self, values: ArrayLike) -> None:
        self._array = np.asarray(values)

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        return OrtValue(numpy_obj if device_type == "cpu" else numpy_obj.copy())

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: list[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue(np.zeros(shape, element_type))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype.name)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        self._array[...] = np_arr.reshape(self._array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._array.astype(dtype or self._array.dtype, copy=bool(copy))


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`."""

    def __init__(self) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        self._targets[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for, since the arrays are in the host's memory."""

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [output.numpy().copy() for output in self._outputs]

    def _run(self, run: Callable[[list[str], dict[str, OrtValue]], list[NDArray[Any]]]) -> None:
        self._outputs = []
        for target, array in zip(self._targets.values(), run(list(self._targets), self._inputs), strict=False):
            if target:
                target.update_inplace(array)
            self._outputs.append(target or OrtValue(array))


def get_available_providers() -> list[str]:
    """Every session runs on Vulkan, whichever providers it names."""
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "GPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: the runner logs nothing, and its warnings are Python's."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect either."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has no effect: the runner needs none of those libraries."""


def disable_telemetry_events() -> None:
    """Has no effect: the runner has no telemetry."""
