"""The one exception that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message is one line that names the file or setting, the cause and the fix."""


def input_error(error: BaseException | None) -> InputError | None:
    """The `InputError` behind an error, if any. MONAI wraps whatever a transform or a config item raises."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


@contextmanager
def unwrapped(prefix: str = "") -> Iterator[None]:
    """Raise an `InputError` as itself, however it was wrapped, with `prefix` before its message."""
    try:
        yield
    except Exception as error:
        found = input_error(error)
        if found is None or (found is error and not prefix):
            raise
        raise InputError(f"{prefix}{found}") from error
