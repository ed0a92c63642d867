"""`radvqa ask`: questions about an image or a study, answered in this process or by a server."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from radvqa import load
from radvqa.cli.options import (
    DeviceOption,
    JsonOption,
    MinConfidenceOption,
    RegistryOption,
    UseMetadataOption,
)
from radvqa.errors import InvalidInputError
from radvqa.utils.text import escape_control_characters

if TYPE_CHECKING:
    from radvqa.engine import DeviceChoice
    from radvqa.imaging import ReadOptions
    from radvqa.schemas import Answer, Reply
    from radvqa.studies import SeriesResult, StudyReply

# A server replies to a study once it has answered every series.
SERVER_TIMEOUT_S = 600
MIN_PRINTED_PROBABILITY = 0.005
MAX_PRINTED_ITEMS = 3


@dataclass(frozen=True)
class _AskRequest:
    path: Path
    questions: list[str]
    read_options: ReadOptions
    is_study: bool
    min_confidence: float | None
    use_metadata: bool


def ask_questions(
    image: Annotated[
        Path, typer.Argument(help="An image file, or a study: a directory, a zip or a NIfTI file.")
    ],
    questions: Annotated[list[str], typer.Argument(metavar="QUESTION...", help="Each in quotes.")],
    frame: Annotated[int | None, typer.Option(help="Counted from 0. By default, the middle one.")] = None,
    window_center: Annotated[float | None, typer.Option(help="In Hounsfield units for a CT.")] = None,
    window_width: Annotated[float | None, typer.Option(help="Goes with --window-center.")] = None,
    as_study: Annotated[
        bool, typer.Option("--study", help="Answer for all frames of a multi-frame file, not for one.")
    ] = False,
    min_confidence: MinConfidenceOption = None,
    use_metadata: UseMetadataOption = True,
    model: Annotated[
        str | None, typer.Option(help="An alias, a name or name:number.  [default: production]")
    ] = None,
    registry: RegistryOption = None,
    device: DeviceOption = "auto",
    url: Annotated[str | None, typer.Option(help="Ask the server at this URL instead.")] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="RADVQA_API_KEY", help="The key for the server at --url.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Answer questions about an image or a study.

    No server is needed. Example: radvqa ask scan.dcm "what plane is this?" "is this a ct?"
    """
    from radvqa.imaging import ReadOptions
    from radvqa.studies import StudyReply

    options = ReadOptions(frame, window_center, window_width)
    request = _AskRequest(
        image, questions, options, _is_study(image, options, as_study), min_confidence, use_metadata
    )
    reply = (
        _ask_server(request, model, url, api_key) if url else _ask_engine(request, model, registry, device)
    )
    if as_json:
        typer.echo(reply.model_dump_json(indent=2).encode())
    elif isinstance(reply, StudyReply):
        _print_study_reply(reply)
    else:
        _print_image_reply(reply)
    if isinstance(reply, StudyReply) and not any(series.status == "answered" for series in reply.series):
        raise InvalidInputError("no_series_answered", "No series could be answered.")


def _ask_server(request: _AskRequest, model: str | None, url: str, api_key: str | None) -> Reply | StudyReply:
    from radvqa.client import Client

    with Client(url, api_key, timeout_s=SERVER_TIMEOUT_S) as client:
        send = client.ask_study if request.is_study else partial(client.ask, options=request.read_options)
        return send(
            request.path,
            *request.questions,
            model=model,
            min_confidence=request.min_confidence,
            use_metadata=request.use_metadata,
        )


def _ask_engine(
    request: _AskRequest, model: str | None, registry: Path | None, device: DeviceChoice
) -> Reply | StudyReply:
    from radvqa.imaging import DecoderPool
    from radvqa.studies import answer_study, create_study_pool

    # The decoder processes start while ONNX Runtime is imported and the model loads.
    with create_study_pool() if request.is_study else DecoderPool(1) as pool:
        from radvqa.engine import AnswerOptions

        engine = load(model or "production", registry, device)
        if request.is_study:
            return answer_study(
                engine,
                request.path,
                *request.questions,
                min_confidence=request.min_confidence,
                use_metadata=request.use_metadata,
                pool=pool,
            )
        options = AnswerOptions(request.min_confidence, use_metadata=request.use_metadata)
        parsed = engine.parse(request.questions, options)
        return engine.answer(parsed, pool.decode(request.path, parsed.preprocessings, request.read_options))


def _is_study(path: Path, options: ReadOptions, as_study: bool) -> bool:
    """Return whether `path` is answered as a study. With a frame or a window, a NIfTI file is one image."""
    from radvqa.imaging.types import DEFAULT_OPTIONS
    from radvqa.studies.files import detect_container

    container = detect_container(path)
    if options == DEFAULT_OPTIONS:
        return as_study or container is not None
    if as_study or container in ("directory", "zip"):
        raise InvalidInputError(
            "invalid_option", "--frame and the window options apply to one image, not to a study."
        )
    return False


def _print_line(text: str, color: str | None = None, *, bold: bool = False, dim: bool = False) -> None:
    typer.secho(escape_control_characters(text), fg=color, bold=bold or None, dim=dim or None)


def _print_image_reply(reply: Reply) -> None:
    for answer in reply.answers:
        _print_answer(answer)
    image, window = reply.image, reply.image.window
    parts = [f"{reply.model} read a {image.width} x {image.height} {image.format.upper()} image"]
    if image.frames > 1:
        parts.append(f"frame {image.frame} (of 0 to {image.frames - 1})")
    if window and window.center is not None:
        parts.append(f"{window.source} window with center {window.center:g} and width {window.width:g}")
    _print_line(", ".join(parts) + "." + (f" {window.note}" if window and window.note else ""), dim=True)
    _print_line(reply.notice)


def _print_study_reply(reply: StudyReply) -> None:
    for series in reply.series:
        _print_line(_format_series_title(series), "cyan", bold=True)
        if series.status == "answered":
            _print_line(f"Read {series.frames_read} of {series.frame_count} frames.", dim=True)
        else:
            _print_line(f"{series.status.capitalize()}. {series.reason}", "yellow")
        typer.echo()
        offsets = list(accumulate((instance.frame_count for instance in series.instances), initial=0))
        for answer in series.answers:
            _print_answer(answer, [offsets[frame.instance_index] + frame.frame for frame in answer.frames])
    _print_line(f"Answered by {reply.model}.", dim=True)
    _print_line(reply.notice)


def _format_series_title(series: SeriesResult) -> str:
    number = "" if series.series_number is None else series.series_number
    first_file = f"file {series.instances[0].file_index}"
    names = [name for name in (series.modality, series.description, series.series_uid or first_file) if name]
    return f"Series {number}".strip() + ": " + ", ".join(names)


def _print_answer(answer: Answer, frame_indices: Sequence[int] = ()) -> None:
    _print_line(answer.question, bold=True)
    candidates = answer.candidates
    if answer.answer is None:
        _print_line(
            f"  {'Uncertain' if answer.status == 'uncertain' else 'No answer'}. {answer.reason or ''}",
            "yellow",
        )
    else:
        source = "the file's metadata" if answer.source == "metadata" else "the image"
        _print_line(f"  {answer.answer}  (confidence {answer.confidence:.0%}, from {source})", "green")
        stated = {answer.answer, *answer.answer.split(", ")}
        candidates = [candidate for candidate in candidates if candidate.answer not in stated]
    for warning in answer.warnings:
        _print_line(f"  Warning: {warning}", "yellow")
    details = {
        "Interpreted as": [answer.interpreted_as] if answer.interpreted_as else [],
        "Other candidates" if answer.answer else "Candidates": [
            f"{candidate.answer} {candidate.probability:.0%}"
            for candidate in candidates
            if candidate.probability >= MIN_PRINTED_PROBABILITY
        ],
        "Frames (from 0)": list(map(str, frame_indices)),
        "Similar cases": [
            f"{case.id} ({case.answer}, {case.similarity:.2f})"
            for case in answer.similar_cases[:MAX_PRINTED_ITEMS]
        ],
        "Try": answer.examples,
    }
    for title, entries in details.items():
        if entries:
            _print_line(f"  {title}: {'; '.join(entries)}")
    typer.echo()
