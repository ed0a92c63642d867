"""Every failure that radvqa expects. The class is the kind, `code` is stable, and `detail` names the cause.

A detail that is raised while answering never quotes pixels, tag values, file names or questions.
"""


class RadvqaError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class InvalidInputError(RadvqaError):
    """The caller can correct it: a damaged image, an empty question, an invalid table or setting."""


class UnsupportedMediaError(RadvqaError):
    """The bytes are not in an image format that radvqa reads."""


class LimitExceededError(RadvqaError):
    """The input exceeds a documented limit."""


class NotFoundError(RadvqaError):
    """No such model, version, alias or file."""


class CorruptBundleError(RadvqaError):
    """A bundle is incomplete, altered, or of a newer format."""


class Unavailable(RadvqaError):
    """The request is valid, but a device, package or server that it needs is missing."""


class DeviceFailedError(Unavailable):
    """The GPU reported an error that lasts until the process ends."""
