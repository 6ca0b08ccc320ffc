"""Runs MNN and ONNX models on any Vulkan GPU, with ONNX Runtime's interface."""

from runner._core import VERSION as _VERSION
from runner._errors import (
    BadInputError,
    DeviceFailedError,
    Error,
    InternalError,
    MismatchError,
    NoDeviceError,
    RunnerWarning,
    SomeItemsFailedError,
    UnsupportedError,
    UsageError,
)
from runner._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from runner._prediction import Prediction
from runner._session import InferenceSession

__version__ = _VERSION
__all__ = [
    "BadInputError",
    "DeviceFailedError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "MismatchError",
    "ModelMetadata",
    "NoDeviceError",
    "NodeArg",
    "OrtValue",
    "Prediction",
    "RunOptions",
    "RunnerWarning",
    "SessionOptions",
    "SomeItemsFailedError",
    "UnsupportedError",
    "UsageError",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
