"""Content negotiation by the `Accept` header (RFC 9110, section 12.5.1)."""

from contextlib import suppress

from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from radvqa.server.errors import NotAcceptableError

JSON = "application/json"
FHIR_JSON = "application/fhir+json"
OCTET_STREAM = "application/octet-stream"


def negotiate_media_types(request: Request, *offers: str) -> list[str]:
    """Return the `offers` that the request accepts, best first. Raises if it accepts none.

    A tie in quality goes to the type that is named more specifically, then to the earlier offer.
    """
    qualities = {}
    for entry in ",".join(request.headers.getlist("accept")).lower().split(","):
        media_range, parameters = parse_options_header(entry.strip())
        with suppress(ValueError):
            qualities[media_range.decode("latin-1") or "*/*"] = float(parameters.get(b"q", 1))

    def rank_offer(offer: str) -> tuple[float, int]:
        ranges = enumerate([offer, offer.partition("/")[0] + "/*", "*/*"])
        return next(((-qualities[name], index) for index, name in ranges if name in qualities), (0, 0))

    if accepted := sorted((offer for offer in offers if rank_offer(offer)[0] < 0), key=rank_offer):
        return accepted
    raise NotAcceptableError("not_acceptable", f"`Accept` must allow one of: {', '.join(offers)}.")
