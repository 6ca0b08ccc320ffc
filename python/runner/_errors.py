"""An exception for each of the command line's exit codes."""

from typing import ClassVar


class Error(RuntimeError):
    """Anything that the runner refuses, or fails at."""

    exit_code: ClassVar[int]


class MismatchError(Error):
    """The numbers are wrong: not finite, or too large for the precision that was asked for."""

    exit_code = 1


class UsageError(Error, ValueError):
    """An argument is wrong."""

    exit_code = 2


class BadInputError(Error, ValueError):
    """A model or an input is missing, damaged, of the wrong shape or past a limit."""

    exit_code = 3


class UnsupportedError(Error):
    """The model is valid, but has something that the runner can't run."""

    exit_code = 4


class NoDeviceError(Error):
    """No Vulkan device suits. `runner doctor` says why."""

    exit_code = 5


class DeviceFailedError(Error):
    """The device was lost, timed out or ran out of memory."""

    exit_code = 6


class SomeItemsFailedError(Error):
    """Every item of a stream has its answer, and some of those are errors."""

    exit_code = 7


class InternalError(Error):
    """A fault in the runner itself."""

    exit_code = 70


class RunnerWarning(UserWarning):
    """Something doubtful or slow, which didn't stop the run."""


BY_EXIT_CODE = {kind.exit_code: kind for kind in Error.__subclasses__()}
