"""API keys. A transport checks them before it reads any of a request's body."""

import hashlib
import hmac
import re

from radvqa.errors import InvalidInputError
from radvqa.server.errors import UnauthorizedError
from radvqa.server.settings import API_KEYS_VARIABLE

_KEY_ENTRY = re.compile(r"(?P<name>[\w.@-]+)\s*:\s*(?P<key>[!-~]+)")


class Authenticator:
    def __init__(self, key_list: str) -> None:
        """Parse `name:key,...`. A name may have two keys while one replaces the other."""
        self._names_by_digest: dict[bytes, str] = {}
        entries = filter(None, map(str.strip, re.split(r"[,\n]", key_list)))
        for number, entry in enumerate(entries, start=1):
            match = _KEY_ENTRY.fullmatch(entry)
            if match is None or _hash_key(match["key"]) in self._names_by_digest:
                cause = (
                    "repeats an earlier key" if match else "is not name:key, with an ASCII key and no spaces"
                )
                raise InvalidInputError("bad_setting", f"Entry {number} of {API_KEYS_VARIABLE} {cause}.")
            self._names_by_digest[_hash_key(match["key"])] = match["name"]
        self.has_keys = bool(self._names_by_digest)

    def authenticate(self, authorization: str) -> str:
        """Return the name of the key in an `Authorization` header, or raise UnauthorizedError."""
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError("missing_key", "Send an API key as `Authorization: Bearer <key>`.")
        # Digests have one length and every one is compared, so the time taken reveals nothing about a key.
        offered = _hash_key(key.strip())
        names = [
            name for digest, name in self._names_by_digest.items() if hmac.compare_digest(digest, offered)
        ]
        if not names:
            raise UnauthorizedError(
                "invalid_key", "The API key is not valid here. Ask the server's operator."
            )
        return names[0]


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
