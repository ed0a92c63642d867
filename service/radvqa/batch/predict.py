"""The job of `predict`: one row for each question about each image."""

import hashlib
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from radvqa.batch.inputs import InputItem, list_inputs
from radvqa.batch.runner import DecodableImage, answer_images
from radvqa.batch.writer import Row, WorkUnit
from radvqa.engine import AnswerOptions, Engine
from radvqa.errors import RadvqaError
from radvqa.schemas import Answer, Reply


class ImageJob:
    """Answers the images of a directory or a table. A unit of work is one file, or one row of the table."""

    key_columns = ("image", "id", "question")
    columns = (
        *key_columns,
        *("status", "answer", "confidence", "topic", "candidates", "frame", "reason", "error"),
        *("model", "min_confidence", "folder"),
        *("interpreted_as", "source", "warnings", "use_metadata", "fingerprint"),
    )

    def __init__(
        self, engine: Engine, model_digest: str | None, path: Path, questions: Sequence[str]
    ) -> None:
        self._engine = engine
        self.listing = list_inputs(path, questions, engine.example_questions)
        self.units = [_identify_item(item, model_digest) for item in self.listing.items]

    def compute_rows(self, unit_indices: Sequence[int], options: AnswerOptions) -> Generator[list[Row]]:
        """Yield the rows of each unit, in order. An image that several units share is decoded once."""
        items = [self.listing.items[index] for index in unit_indices]
        finished_rows: dict[int, list[Row]] = {}
        indices_by_source: dict[DecodableImage, list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            if isinstance(item.source, RadvqaError):
                finished_rows[index] = [_build_error_row(item, item.source)]
            else:
                indices_by_source[item.source].append(index)
        requests = [
            (source, [question for index in indices for question in items[index].questions])
            for source, indices in indices_by_source.items()
        ]
        replies = answer_images(
            self._engine, requests, min_confidence=options.min_confidence, use_metadata=options.use_metadata
        )
        results = zip(indices_by_source.values(), replies, strict=True)
        with closing(replies):
            for next_index in range(len(items)):
                if next_index not in finished_rows:  # Then it is the first unit of the next image.
                    indices, reply = next(results)
                    rows = _split_reply([items[index] for index in indices], reply)
                    finished_rows.update(zip(indices, rows, strict=True))
                yield finished_rows.pop(next_index)


def compute_fingerprint(paths: Sequence[Path], *settings: object) -> str:
    """Return a hash that changes with `settings`, and when one of the files is written or replaced."""
    states = []
    for path in paths:
        try:
            status = path.stat()
            # Slices unpacked from one archive can have equal sizes and modification times.
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError, ValueError:
            states.append((0, 0, 0))
    return hashlib.sha256(repr((states, settings)).encode()).hexdigest()[:16]


def _identify_item(item: InputItem, model_digest: str | None) -> WorkUnit:
    row_keys = [(item.name, item.id, question) for question in item.questions]
    if isinstance(item.source, RadvqaError):
        return WorkUnit(row_keys, "")
    return WorkUnit(row_keys, compute_fingerprint([item.source.path], item.source.options, model_digest))


def _split_reply(items: Sequence[InputItem], reply: Reply | RadvqaError) -> list[list[Row]]:
    """Return the rows of each item, from the one reply to all of their questions."""
    if isinstance(reply, RadvqaError):
        return [[_build_error_row(item, reply)] for item in items]
    answers = iter(reply.answers)
    return [
        [
            _build_answer_row(item, answer, reply.image.frame)
            for answer in islice(answers, len(item.questions))
        ]
        for item in items
    ]


def _build_answer_row(item: InputItem, answer: Answer, frame: int) -> Row:
    fields = answer.model_dump(mode="json", exclude={"examples", "frames", "heat_map"})
    return {"image": item.name, "id": item.id, **fields, "frame": frame}


def _build_error_row(item: InputItem, error: RadvqaError) -> Row:
    """Return the one row of a failed item, which names a question only if the item has exactly one."""
    question = item.questions[0] if len(item.questions) == 1 else ""
    fields = {"status": "error", "answer": None, "reason": error.detail, "error": error.code}
    return {"image": item.name, "id": item.id, "question": question, **fields}
