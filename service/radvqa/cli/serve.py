"""`radvqa serve`. Its options are declared once, as the fields of `Settings`."""

from dataclasses import Field, fields
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from radvqa.server.settings import Settings


def serve(**options: Any) -> None:
    """Answer questions over HTTP, and optionally gRPC.

    RADVQA_API_KEYS=name:key,... makes requests need the header `Authorization: Bearer key`.
    """
    from radvqa.server.launcher import launch_server

    launch_server(Settings(**options))


def _build_parameter(setting: Field[Any]) -> Parameter:
    option = typer.Option(setting.metadata["flag"], **setting.metadata["option"])
    annotation = Annotated[setting.type, option]  # type: ignore[name-defined]
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=setting.default, annotation=annotation)


serve.__signature__ = Signature(list(map(_build_parameter, fields(Settings))))  # type: ignore[attr-defined]
