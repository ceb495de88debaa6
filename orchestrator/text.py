"""Turn a file's bytes into text: as its byte order mark says, and otherwise as UTF-8."""

from json import detect_encoding as encoding_of

from orchestrator.errors import InputError

__all__ = ["NOT_UTF8", "decode", "encoding_of"]

NOT_UTF8 = "this is not UTF-8. Save the file as UTF-8"


def decode(raw: bytes, name: object, errors: str = "strict") -> str:
    """Return the text of the file `name`, or raise InputError with the first line that cannot be read."""
    try:
        return raw.decode(encoding_of(raw), errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise InputError(f"{name}:{line}: {NOT_UTF8}.") from None
