"""Turn what the format libraries raise, warn and print into one line, or into nothing."""

import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_phiseg.errors import InputError

# Warning filters and file descriptors belong to the process, and MONAI's caches read from several threads.
_PROCESS_STATE = threading.RLock()


def refusal(path: object, cause: str, fix: str) -> InputError:
    """The error for a bad file: one printable line, whatever its name or header holds."""
    return InputError("".join(c if c.isprintable() else " " for c in f"{path}: {cause}; {fix}."))


def damaged(path: object) -> InputError:
    return refusal(path, "the file is truncated or damaged", "copy or export it again")


def no_image(path: object) -> InputError:
    return refusal(
        path,
        "no image found (DICOM reports, segmentations, screenshots and localizers do not count)",
        "name a DICOM series, or a NIfTI, NRRD, MHA, PNG, TIFF or JPEG file",
    )


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Report any failure as a fault of `path`. The library's own words are left out: they can quote the header."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise refusal(path, "permission to read it is denied", "change its permissions") from error
    except FileNotFoundError as error:
        raise refusal(path, "no such file or folder", "check the path") from error
    except MemoryError as error:
        raise refusal(path, "the image does not fit in memory", "crop it, or use a larger machine") from error
    except Exception as error:
        raise damaged(path) from error


@contextmanager
def quiet(*others: str) -> Iterator[None]:
    """Silence Python's warnings and the libraries' loggers, which quote header values, and any `others`."""
    loggers = [logging.getLogger(name) for name in ("pydicom", "highdicom", "PIL", *others)]
    with _PROCESS_STATE, warnings.catch_warnings(action="ignore"):
        levels = [logger.level for logger in loggers]
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def native_errors() -> Iterator[bytearray]:
    """Divert what C libraries print on standard error. The yielded buffer holds it once the block has ended."""
    printed = bytearray()
    with _PROCESS_STATE, tempfile.TemporaryFile() as sink:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield printed
        finally:
            os.dup2(original, 2)
            os.close(original)
            sink.seek(0)
            printed += sink.read()
