"""What can go wrong with a URL: the request is at fault, or the storage has failed."""

import errno

from cluster.common.errors import InputError, RunError, TidegraphError

# These come back however often the operation is tried.
LASTING_TYPES = (
    *(FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError),
    *(ValueError, NotImplementedError, ImportError),
)
LASTING_CODES = (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)


class StorageError(TidegraphError):
    """A URL cannot be read or written."""


class StorageFailedError(StorageError, RunError):
    """An outage or a full disk. The same command may succeed later."""


class BadPlaceError(StorageError, InputError):
    """The URL, its credentials or its content cannot be used."""


class MissingFileError(BadPlaceError):
    """There is no file at a URL."""


class DamagedFileError(BadPlaceError):
    """A file is not what was written."""


def is_access_error(error: Exception) -> bool:
    return isinstance(error, PermissionError) or "Credential" in type(error).__name__


def is_lasting(error: Exception) -> bool:
    """Tell an error that the user must mend from one that may pass."""
    has_lasting_code = isinstance(error, OSError) and error.errno in LASTING_CODES
    is_invalid_request = type(error).__name__ == "ParamValidationError"  # Such as a bucket's name.
    has_lasting_type = isinstance(error, (BadPlaceError, *LASTING_TYPES))
    return has_lasting_type or has_lasting_code or is_invalid_request or is_access_error(error)
