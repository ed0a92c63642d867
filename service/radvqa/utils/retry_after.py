"""The Retry-After header of HTTP (RFC 9110, section 10.2.3)."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def parse_retry_after(value: str) -> float | None:
    """Convert a number of seconds or an HTTP date to a delay in seconds. Return None if it is neither."""
    if value.isdecimal():
        return float(value)
    try:
        # Every HTTP date is in UTC, also in the obsolete format that names no time zone.
        return (parsedate_to_datetime(value).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    except ValueError:
        return None
