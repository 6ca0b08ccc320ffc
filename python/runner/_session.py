"""A model on a device."""

import json
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, overload

from numpy.typing import ArrayLike, NDArray

from runner import _core
from runner._errors import BadInputError, RunnerWarning, SomeItemsFailedError, UsageError
from runner._onnxruntime import (
    PROVIDER,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    tensor_type,
)
from runner._prediction import Item, Prediction, as_held, is_one_item, path_of, to_input
from runner._process import default_cache_folder, on_a_thread, warn_of_unusable_scratch_folder

Value = TypeVar("Value")
Errors = Literal["raise", "record", "defer"]

PATIENCE_MS = 100
"""The longest that Ctrl-C should wait."""
ITEM_EXIT_CODES = (1, 3)
"""Errors that may be one item's alone. Any other ends a stream."""


class InferenceSession:
    """A model on a device. Several threads may use it, and it releases the GIL while it works.

    The first five parameters are ONNX Runtime's, and only the first has an effect. The others mean what the command
    line's flags of those names do, and `preprocess` and `head` what a sidecar's keys do. `state` maps an output to the
    input that it feeds in the next run.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[object] | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        device: str | int | None = None,
        precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto",
        require_gpu: bool = False,
        timeout: float | None = None,
        max_memory: int | None = None,
        cache_dir: str | os.PathLike[str] | Literal[False] | None = None,
        low_memory: bool = False,
        int8_activations: bool = False,
        tune: bool = False,
        seed: int = 0,
        random_weights: bool = False,
        shape: Mapping[str, Sequence[int]] | None = None,
        state: Mapping[str, str] | None = None,
        cache_length: int | None = None,
        task: str | None = None,
        labels: Sequence[str] | str | os.PathLike[str] | None = None,
        top: int | None = None,
        conf: float | None = None,
        iou: float | None = None,
        preprocess: Mapping[str, object] | None = None,
        head: Mapping[str, object] | None = None,
        recogniser: str | os.PathLike[str] | None = None,
        allow_nonfinite: bool = False,
        draw: bool = False,
        keep_outputs: bool = False,
    ) -> None:
        label_file, label_list = (labels, ()) if isinstance(labels, str | os.PathLike) else ("", labels or ())
        notes = {
            "task": task,
            "labels": list(label_list),
            "preprocess": dict(preprocess or {}),
            "head": dict(head or {}),
        }
        settings: dict[str, object] = {
            "device": os.environ.get("RUNNER_DEVICE", "") if device is None else str(device),
            "precision": precision,
            "require_gpu": require_gpu,
            "timeout": timeout,
            "max_memory": max_memory,
            "cache_dir": os.fsencode(default_cache_folder() if cache_dir is None else cache_dir or ""),
            "overrides": os.environ.get("RUNNER_OVERRIDES", ""),
            "low_memory": low_memory,
            "int8_activations": int8_activations,
            "tune": tune,
            "seed": seed,
            "random_weights": seed if random_weights else None,
            "shape": dict(shape or {}),
            "state": dict(state or {}),
            "cache_length": cache_length,
            "sidecar": json.dumps({"version": 1} | {key: value for key, value in notes.items() if value}),
            "label_file": os.fsencode(label_file),
            "top": top,
            "conf": conf,
            "iou": iou,
            "recogniser": os.fsencode(recogniser or ""),
            "allow_nonfinite": allow_nonfinite,
            "draw": draw,
            "keep_outputs": keep_outputs,
        }
        self._has_state = bool(state or cache_length)
        in_memory = isinstance(path_or_bytes, bytes)
        warn_of_unusable_scratch_folder()
        self._options = sess_options or SessionOptions()
        self._process = os.getpid()
        self._is_quick = False
        self._open: _core.Session | None = on_a_thread(
            partial(_core.Session, os.fsencode(path_or_bytes), in_memory, settings)
        )
        self._warn()

    def get_inputs(self) -> list[NodeArg]:
        """Without those that carry state."""
        return [_node_arg(*port) for port in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(*port) for port in self._output_ports]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The device's name, and the precision that is in use."""
        return {PROVIDER: dict(zip(("device", "precision"), self._session.device(), strict=True))}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Has no effect."""

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def get_statistics(self) -> dict[str, int]:
        """The memory that the session holds on the device, and how many pipelines it has made."""
        return dict(zip(("device_bytes", "pipelines"), self._session.statistics(), strict=True))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike | OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Gives the named tensors, or else every output. A feed for an input that has state replaces that state."""
        if isinstance(output_names, str):
            raise UsageError("output_names is a list of names, or None")
        feeds = [(name, as_held(name, values)) for name, values in input_feed.items()]
        return self._call(partial(self._session.run, list(output_names or ()), feeds))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self.run)

    @overload
    def predict(self, items: Item) -> Prediction: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, items: Iterable[Item], *, batch: int | None = None, threads: int | None = None, errors: Errors = "raise"
    ) -> Iterator[Prediction]: ...
    def predict(
        self, items: Any, *, batch: int | None = None, threads: int | None = None, errors: Errors = "raise"
    ) -> Prediction | Iterator[Prediction]:
        """Gives the command line's answer for one item. For many, it yields their answers in order, in batches.

        With `errors="raise"`, a bad item raises in its turn. With "record" it yields a record of its error. "defer"
        does so too, and raises `SomeItemsFailedError` after the last item.
        """
        if errors not in ("raise", "record", "defer"):
            raise UsageError(f"errors is 'raise', 'record' or 'defer', and not {errors!r}")
        if is_one_item(items) or not isinstance(items, Iterable):
            return Prediction(path_of(items), self._call(partial(self._session.predict, to_input(items))))
        count = len(items) if isinstance(items, Sized) else None
        stream = _core.Stream(self._session, count, batch, threads)
        return self._checked(_answers(stream, items, self._has_state), errors)

    def reset(self) -> None:
        """Forgets the state, and empties the attention cache."""
        self._session.reset()

    def close(self) -> None:
        """Frees the device as soon as no call is using it. Arrays that were returned stay valid."""
        self._open = None

    def __enter__(self) -> "InferenceSession":
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    @property
    def _session(self) -> _core.Session:
        if (session := self._open) is None:
            raise UsageError("the session is closed")
        if self._process != os.getpid():
            raise UsageError("a session doesn't survive a fork; start workers with 'spawn', and open one in each")
        return session

    @cached_property
    def _output_ports(self) -> "list[_core._Port]":
        return self._session.outputs()

    def _call(self, action: Callable[[], Value]) -> Value:
        """Handing a call to a thread costs more than a quick run does, so only those after a slow one are."""
        start = time.monotonic()
        try:
            return action() if self._is_quick else on_a_thread(action)
        finally:
            self._is_quick = time.monotonic() - start < PATIENCE_MS / 1000
            self._warn(4)

    def _warn(self, stacklevel: int = 3) -> None:
        session = self._open
        for message in session.take_warnings() if session else ():
            warnings.warn(message, RunnerWarning, stacklevel)

    def _checked(self, predictions: Iterator[Prediction], errors: Errors) -> Iterator[Prediction]:
        failures = 0
        try:
            for prediction in predictions:
                self._warn()
                if (error := prediction.error) and (errors == "raise" or error.exit_code not in ITEM_EXIT_CODES):
                    raise type(error)(f"{prediction['input']}: {error}") if prediction["input"] else error
                failures += prediction.error is not None
                yield prediction
        finally:
            del predictions  # A traceback would keep the stream's threads going.
        if failures and errors == "defer":
            raise SomeItemsFailedError(f"{failures} of the items failed")


def _answers(stream: _core.Stream, items: Iterable[Item], in_turn: bool) -> Iterator[Prediction]:
    """`in_turn` starts no item before the last was yielded, so that a session's state holds just those."""
    under_way: deque[str | Prediction | None] = deque()
    """Each item's path, or its record if it was refused before it could enter the stream."""

    def take(patience_ms: int) -> Iterator[Prediction]:
        replies = deque(stream.take(patience_ms))
        while under_way and (replies or isinstance(under_way[0], Prediction)):
            first = under_way.popleft()
            yield first if isinstance(first, Prediction) else Prediction(first, replies.popleft())

    for item in items:
        while not stream.has_room():
            yield from take(PATIENCE_MS)
        try:
            stream.push(to_input(item))
            under_way.append(path_of(item))
        except BadInputError as refusal:
            under_way.append(Prediction(path_of(item), refusal))
        yield from take(0)
        while in_turn and under_way:
            yield from take(PATIENCE_MS)
    while under_way:
        yield from take(PATIENCE_MS)


def _node_arg(name: str, element: str, shape: list[int | str | None]) -> NodeArg:
    return NodeArg(name, tensor_type(element), list(shape))
