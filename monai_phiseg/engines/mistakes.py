"""One line for a mistake in a config, where MONAI gives a chain of tracebacks."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from monai_phiseg.errors import InputError, unwrapped

_MESSAGES = {
    r"Cannot locate class or function path: ('.*')": "nothing is named {}; correct that _target_",
    r"the referring item `(@.*)` is not defined": "{} refers to no setting; correct it, or add that setting",
    r"detected circular references ('.*?')": "the setting {} refers to itself; give it a value",
    r"'query key: (.*)'": "the config has no setting '{}'; correct what refers to it",
}


@contextmanager
def mistakes_named() -> Iterator[None]:
    try:
        with unwrapped():
            yield
    except InputError:
        raise
    except Exception as error:
        if message := _mistake(error):
            raise InputError(message) from error
        raise


def _mistake(error: BaseException) -> str | None:
    text, cause = str(error), error.__cause__
    for pattern, message in _MESSAGES.items():
        if found := re.match(pattern, text):
            return message.format(found[1])
    if isinstance(error, SyntaxError) and error.filename == "<unknown>":
        return f"${(error.text or '').strip()} is not valid Python; correct that expression"
    if cause is None:
        return None
    if (found := re.match(r"Failed to instantiate component '(.*?)'", text)) and isinstance(cause, TypeError):
        return f"{found[1]}: {re.sub(r'^\S+\.__init__\(\) ', '', str(cause))}; correct its settings"
    # An error from deep in what an expression calls is no mistake in the expression.
    is_own_fault = all(frame.filename == "<string>" for frame in traceback.extract_tb(cause.__traceback__)[1:])
    if (found := re.match(r"Failed to evaluate ConfigExpression: \s*(.*)", text)) and is_own_fault:
        shown = re.sub(r"__local_refs\[\\?'(.*?)\\?'\]", r"@\1", found[1])
        return f"{shown} fails ({cause}); correct that expression"
    return _mistake(cause)
