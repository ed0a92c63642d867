"""`radvqa pacs`: answers about the studies in an image archive, stored there as structured reports."""

import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import radvqa
from radvqa.cli.options import (
    DeviceOption,
    JsonOption,
    MinConfidenceOption,
    ModelOption,
    RegistryOption,
    UseMetadataOption,
)
from radvqa.cli.output import create_progress_bar, print_json, print_note, print_table
from radvqa.errors import InvalidInputError, RadvqaError, Unavailable

if TYPE_CHECKING:
    from radvqa.engine import Engine
    from radvqa.pacs.connection import Connection
    from radvqa.pacs.watcher import ArchiveWatcher
    from radvqa.pacs.workflow import SeriesOutcome, StudyReporter

_UID = re.compile(r"[0-9]+(\.[0-9]+)+")

SettleOption = Annotated[
    float,
    typer.Option(
        "--settle", metavar="SECONDS", min=0, help="With --watch: how long a study must have stopped growing."
    ),
]
IntervalOption = Annotated[
    float,
    typer.Option("--interval", metavar="SECONDS", min=0.1, help="With --watch: the time between searches."),
]
SinceOption = Annotated[
    datetime | None,
    typer.Option(
        "--since",
        metavar="YYYY-MM-DD",
        formats=["%Y-%m-%d"],
        help="With --watch: ignore studies dated earlier.",
    ),
]
StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="RADVQA_PACS_STATE",
        metavar="FILE",
        dir_okay=False,
        help="With --watch: the record of finished studies. By default, in your user state directory.",
    ),
]


def report_studies(
    url: Annotated[
        str,
        typer.Option("--url", envvar="RADVQA_PACS_URL", metavar="URL", help="The archive's DICOMweb root."),
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="STUDY_UID QUESTION...",
            help="The Study Instance UID, and what to ask of every series. With --watch, only the questions; "
            "by default, one for each of the model's tasks.",
        ),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Answer each new study, until stopped.")] = False,
    settle_s: SettleOption = 30,
    interval_s: IntervalOption = 10,
    since: SinceOption = None,
    state_path: StateOption = None,
    model: ModelOption = "production",
    min_confidence: MinConfidenceOption = None,
    use_metadata: UseMetadataOption = True,
    registry: RegistryOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Ask about the studies in a DICOMweb archive.

    The answers about each series are stored in the archive as a structured report. A second run adds no
    duplicates. To log in, set RADVQA_PACS_TOKEN, or RADVQA_PACS_USER and RADVQA_PACS_PASSWORD.
    """
    from platformdirs import user_state_path

    from radvqa.engine import AnswerOptions
    from radvqa.pacs.dicomweb import Archive
    from radvqa.pacs.watcher import ArchiveWatcher, WatchState
    from radvqa.pacs.workflow import StudyReporter
    from radvqa.studies.answering import create_study_pool

    study_uid, questions = _split_arguments(arguments or [], watch)
    options = AnswerOptions(min_confidence=min_confidence, use_metadata=use_metadata)
    with closing(_create_connection(url)) as connection, create_study_pool() as pool:
        engine = radvqa.load(model, registry, device)
        reporter = StudyReporter(
            Archive(connection), engine, pool, _resolve_questions(engine, questions), options
        )
        if study_uid:
            _report_study(reporter, study_uid, as_json)
            return
        state_path = state_path or user_state_path("radvqa") / "pacs.sqlite"
        scope = [str(connection.url).rstrip("/"), sorted(set(questions)), min_confidence, use_metadata]
        with closing(WatchState(state_path, scope)) as state:
            watcher = ArchiveWatcher(reporter, state, settle_s, f"{since:%Y%m%d}" if since else None)
            _watch_archive(watcher, interval_s, as_json)


def _split_arguments(arguments: list[str], watch: bool) -> tuple[str | None, list[str]]:
    """Split the positional arguments into the study's UID, which --watch does not take, and the questions."""
    has_uid = bool(arguments and _UID.fullmatch(arguments[0]))
    if watch and has_uid:
        raise typer.BadParameter("--watch answers every study, so it takes questions and no STUDY_UID.")
    if watch:
        return None, arguments
    if len(arguments) < 2:
        raise typer.BadParameter("Give a STUDY_UID and at least one QUESTION, or --watch.")
    if not has_uid:
        raise InvalidInputError("bad_study", "A study is named by its Study Instance UID: digits and dots.")
    return arguments[0], arguments[1:]


def _create_connection(url: str) -> Connection:
    from radvqa.pacs.connection import Connection

    # Secrets have no flags, because a command line is visible to every user of the machine.
    user = os.environ.get("RADVQA_PACS_USER")
    login = (user, os.environ.get("RADVQA_PACS_PASSWORD", "")) if user else None
    return Connection(url, os.environ.get("RADVQA_PACS_TOKEN"), login)


def _resolve_questions(engine: Engine, questions: list[str]) -> list[str]:
    """Default `questions` to the model's examples, and refuse a set that could never give a report."""
    from radvqa.questions import Declined

    questions = questions or list(engine.example_questions)
    reasons = [intent.reason for intent in engine.parse(questions).intents if isinstance(intent, Declined)]
    if len(reasons) == len(questions):
        raise InvalidInputError("unsupported_question", f"No question can be answered. {reasons[0]}")
    return questions


def _report_study(reporter: StudyReporter, study_uid: str, as_json: bool) -> None:
    study = reporter.archive.list_series(study_uid)
    with create_progress_bar(hidden=as_json) as progress:
        outcomes = list(progress.track(reporter.report_study(study), len(study), description="Series"))
    if as_json:
        print_json([outcome.model_dump(mode="json") for outcome in outcomes])
    else:
        _print_outcomes(outcomes)
    if failed_count := sum(outcome.outcome == "failed" for outcome in outcomes):
        raise Unavailable(
            "series_failed", f"{failed_count} of {len(outcomes)} series failed. A new run retries them."
        )


def _watch_archive(watcher: ArchiveWatcher, interval_s: float, as_json: bool) -> None:
    """Poll until SIGINT or SIGTERM. An error is printed once for as long as it lasts."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    print_note(f"Watching the archive. {radvqa.NOTICE}")
    previous_errors: set[str] = set()
    with suppress(KeyboardInterrupt):
        while True:
            errors: set[str] = set()
            for result in watcher.poll_archive():
                if isinstance(result, RadvqaError):
                    if result.detail not in previous_errors | errors:
                        print_note(f"{result.detail} The watcher will retry.")
                    errors.add(result.detail)
                elif as_json:
                    print("\n".join(outcome.model_dump_json() for outcome in result))
                else:
                    print(f"Study {result[0].study_uid}")
                    _print_outcomes(result)
            previous_errors = errors
            time.sleep(interval_s)


def _print_outcomes(outcomes: Sequence[SeriesOutcome]) -> None:
    headers = ["Series", "Modality", "Outcome", "Frames read", "Question", "Answer", "Confidence", "Note"]
    print_table(headers, (row for outcome in outcomes for row in _format_rows(outcome)))


def _format_rows(outcome: SeriesOutcome) -> Iterator[list[object]]:
    number = "" if outcome.series_number is None else outcome.series_number
    series_cells = [number, outcome.modality, outcome.outcome.replace("_", " ")]
    if not (reply := outcome.reply):
        yield [*series_cells, "", "", "", "", outcome.reason or ""]
        return
    for answer in reply.answers:
        yield [
            *series_cells,
            f"{reply.frames_read} of {reply.frame_count}",
            answer.question,
            answer.answer or f"({answer.status})",
            "" if answer.confidence is None else f"{answer.confidence:.1%}",
            " ".join(filter(None, [answer.reason, *answer.warnings])),
        ]
