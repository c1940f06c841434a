"""The one exception that users are meant to read."""


class InputError(ValueError):
    """Bad input. The message is one line that names the file or setting, the cause and the fix."""
