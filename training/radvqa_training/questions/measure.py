"""Measures how often questions are misread, apart from whether the image is read correctly.

python -m radvqa_training.questions.measure [BUNDLE ["VQA_RAD Dataset Public.json" [development|kept_out]]]

Without VQA-RAD's file it scores the hard wordings, and without a bundle it uses the base vocabulary.
"""

import hashlib
import json
import sys
import time
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from radvqa.questions import (
    Declined,
    Intent,
    QuestionParser,
    Vocabulary,
    load_base_vocabulary,
    normalize_spelling,
)

WORDING_SETS = ("first", "second", "third", "fourth")

Verdict = Literal["understood", "missed", "declined", "misread"]


@dataclass(frozen=True)
class Outcome:
    """How one question was parsed. `missed` is an answerable question that was declined."""

    question: str
    is_answerable: bool
    verdict: Verdict
    result: Intent | Declined


def score_wordings(parser: QuestionParser, name: str) -> Iterator[Outcome]:
    """Parse one set of hard wordings. Each must mean the same as its plain question, or be declined."""
    wordings = _read_benchmark(name)
    for plain_question, questions in wordings["answerable"].items():
        expected = parser.parse(plain_question)  # Declined if the bundle lacks the task.
        for question in questions.splitlines():
            result = parser.parse(question)
            yield _judge(question, result, isinstance(expected, Intent), _means_same(result, expected))
    for questions in wordings["unanswerable"].values():
        for question in questions.splitlines():
            yield _judge(question, parser.parse(question), is_answerable=False, is_expected=False)


def score_vqa_rad(parser: QuestionParser, path: Path, part: str) -> Iterator[Outcome]:
    """Parse one half of VQA-RAD's questions. Each must reach its task, or be declined."""
    tasks = {qid: task for task, qids in _read_benchmark("vqa_rad").items() for qid in qids.split()}
    for qid, question in read_vqa_rad_questions(path, part).items():
        task = tasks.get(qid)
        if task != "ambiguous":
            result = parser.parse(question)
            is_expected = isinstance(result, Intent) and task in {result.task, *(c.task for c in result.also)}
            yield _judge(question, result, task in parser.vocabulary.labels, is_expected)


def read_vqa_rad_questions(path: Path, part: str) -> dict[str, str]:
    """Return one half's questions by id, each wording once.

    Images are halved by a hash. A wording or linked paraphrase that is in both halves is development's.
    """
    rows: list[dict[str, Any]] = json.loads(path.read_bytes())
    development = [row for row in rows if hashlib.sha256(row["image_name"].encode()).digest()[0] % 2 == 0]
    if part == "kept_out":
        links = {row["qid_linked_id"] for row in development}
        spellings = {normalize_spelling(row["question"]) for row in development}
        rows = [
            row
            for row in rows
            if row["qid_linked_id"] not in links and normalize_spelling(row["question"]) not in spellings
        ]
    else:
        rows = development
    first_rows = {normalize_spelling(row["question"]): row for row in reversed(rows)}
    return {str(row["qid"]): row["question"] for row in first_rows.values()}


def _read_benchmark(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"benchmarks/{name}.toml").read_text(encoding="utf-8"))


def _means_same(result: Intent | Declined, expected: Intent | Declined) -> bool:
    """Compare all that decides the answer. The result may have more premises, but not fewer."""
    if isinstance(result, Declined) or isinstance(expected, Declined):
        return False

    def get_meaning(intent: Intent) -> tuple[object, ...]:
        also = {(condition.task, condition.holds) for condition in intent.also}
        return intent.task, intent.operation, dict(intent.answers), also, intent.side, intent.subject

    return get_meaning(result) == get_meaning(expected) and set(expected.premises) <= set(result.premises)


def _judge(question: str, result: Intent | Declined, is_answerable: bool, is_expected: bool) -> Outcome:
    if isinstance(result, Declined):
        return Outcome(question, is_answerable, "missed" if is_answerable else "declined", result)
    return Outcome(question, is_answerable, "understood" if is_expected else "misread", result)


def _print_report(title: str, outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.verdict in ("missed", "misread"):
            detail = (
                outcome.result.reason
                if isinstance(outcome.result, Declined)
                else outcome.result.interpreted_as
            )
            print(f"{outcome.verdict}: {outcome.question} -> {detail}")
    verdicts = [outcome.verdict for outcome in outcomes]
    answerable_count = sum(outcome.is_answerable for outcome in outcomes)
    print(
        f"{title}: {verdicts.count('misread')} of {len(outcomes)} misread; "
        f"{verdicts.count('understood')} of {answerable_count} answerable understood; "
        f"{verdicts.count('declined')} of {len(outcomes) - answerable_count} unanswerable declined"
    )


def _measure_parse_time(vocabulary: Vocabulary, questions: Sequence[str]) -> float:
    """Return the mean CPU seconds for a question that is not cached."""
    parser, distinct_questions = QuestionParser(vocabulary), set(questions)
    start_time = time.process_time()
    for question in distinct_questions:
        parser.parse(question)
    return (time.process_time() - start_time) / len(distinct_questions)


def main(bundle: str | None = None, vqa_rad: str | None = None, part: str = "kept_out") -> None:
    """Print each question that is misread or missed, and the totals."""
    vocabulary = Vocabulary.load(Path(bundle)) if bundle else load_base_vocabulary()
    parser = QuestionParser.load(Path(bundle), vocabulary) if bundle else QuestionParser(vocabulary)
    if vqa_rad:
        reports = {f"VQA-RAD {part}": list(score_vqa_rad(parser, Path(vqa_rad), part))}
    else:
        reports = {f"{name} set": list(score_wordings(parser, name)) for name in WORDING_SETS}
    for title, outcomes in reports.items():
        _print_report(title, outcomes)
    questions = [outcome.question for outcomes in reports.values() for outcome in outcomes]
    print(f"{1000 * _measure_parse_time(vocabulary, questions):.2f} ms for a question that is not cached")


if __name__ == "__main__":
    main(*sys.argv[1:])
