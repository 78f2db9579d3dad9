"""The errors for a file of a dataset that is not as it was written."""

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error

REPAIR_ADVICE = "run `tfstats repair`, which keeps every sound row"


class LostFileError(Error):
    """A file is missing or damaged. One that merely cannot be opened for now raises a plain Error."""


def missing_file(path: Place) -> LostFileError:
    return LostFileError(f"this file of the dataset is missing; {REPAIR_ADVICE}", path_text(path))


def damaged_file(path: Place, sign: str) -> LostFileError:
    advice = f"restore this one file from a backup, or {REPAIR_ADVICE}"
    return LostFileError(f"this file of the dataset is damaged ({sign}); {advice}", path_text(path))


def error_reading(path: Place, error: OSError) -> Error:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return missing_file(path)
    return Error(f"cannot be read: {error.strerror or error}", path_text(path))


def read_whole(path: Place) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise error_reading(path, error) from None
