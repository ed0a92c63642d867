"""Scores a bundle as it is served."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from radvqa.batch.runner import answer_images
from radvqa.engine import Engine
from radvqa.errors import InvalidInputError, RadvqaError
from radvqa.questions import load_base_vocabulary
from radvqa.schemas import Answer
from radvqa_training.data.identifiers import is_same_case
from radvqa_training.data.loading import load_records, read_records
from radvqa_training.data.official_metric import normalize_answer
from radvqa_training.data.readers import vqa_med
from radvqa_training.data.readers.dataset import open_datasets
from radvqa_training.data.records import DIAGNOSIS_TASK, ImageFile, Record, Row, select_rows
from radvqa_training.data.statements import StatementReader
from radvqa_training.evaluation.outcomes import Probe, ProbeOutcome, RowOutcome, get_top_candidate
from radvqa_training.evaluation.probes import build_probes
from radvqa_training.evaluation.results import Evaluation
from radvqa_training.evaluation.run_file import write_run_file
from radvqa_training.progress import console, track_progress

type ImageQuestion = tuple[ImageFile, str]


def ask_questions(engine: Engine, pairs: Iterable[ImageQuestion]) -> dict[ImageQuestion, Answer]:
    """Answer each pair of image and question under the bundle's default settings, on all cores."""
    questions: dict[ImageFile, list[str]] = defaultdict(list)
    for image, question in dict.fromkeys(pairs):
        questions[image].append(question)
    requests = list(questions.items())
    answers: dict[ImageQuestion, Answer] = {}
    for (image, texts), reply in zip(
        track_progress(requests, "Answering"), answer_images(engine, requests), strict=True
    ):
        if isinstance(reply, RadvqaError):
            raise InvalidInputError("bad_data", f"The image {image.path} cannot be read. {reply.detail}")
        answers |= {(image, text): answer for text, answer in zip(texts, reply.answers, strict=True)}
    return answers


def evaluate_records(
    engine: Engine, records: Sequence[Record], training_records: Sequence[Record] = ()
) -> Evaluation:
    """Ask the questions of `records` and probe their labels.

    Without `training_records`, known cases cannot be told from new ones, nor rare diagnoses from common ones.
    """
    records = [record for record in records if not record.image.blend]
    rows, probes = select_rows(records), build_probes(records)
    questions: list[Row | Probe] = [*rows, *probes.presence, *probes.normality, *probes.side]
    answers = ask_questions(engine, ((item.image, item.question) for item in questions))
    training_images = _index_diagnoses(select_rows(training_records))

    def build_row_outcome(row: Row) -> RowOutcome:
        answer = answers[row.image, row.question]
        if not training_images:
            return RowOutcome(row, answer)
        images = {image for text in row.answers for image in training_images.get(normalize_answer(text), ())}
        return RowOutcome(row, answer, len(images), any(is_same_case(row.image, image) for image in images))

    def build_probe_outcomes(probes: Sequence[Probe]) -> list[ProbeOutcome]:
        """Leave out the probes of a task or a label that the model lacks."""
        pairs = ((probe, answers[probe.image, probe.question]) for probe in probes)
        return [ProbeOutcome.from_answer(*pair) for pair in pairs if pair[1].status != "unsupported_question"]

    return Evaluation(
        engine.model,
        [build_row_outcome(row) for row in rows],
        build_probe_outcomes(probes.presence),
        build_probe_outcomes(probes.normality),
        build_probe_outcomes(probes.side),
        Counter({diagnosis: len(images) for diagnosis, images in training_images.items()}),
    )


def write_predictions(engine: Engine, rows: Sequence[Row], run_file: Path) -> None:
    """Write the official run file for `rows`, which need no reference answers."""
    answers = ask_questions(engine, ((row.image, row.question) for row in rows))
    write_run_file(
        run_file, [(row.image.id, get_top_candidate(answers[row.image, row.question])) for row in rows]
    )


def evaluate_published_split(engine: Engine, paths: Sequence[Path]) -> Evaluation | None:
    """Score a new bundle on the first of its data `paths` that has a validation split, if any has."""
    datasets = open_datasets(paths)
    for dataset in datasets:
        if read_records([dataset], "val", "train"):
            return evaluate_records(engine, load_records([dataset], "val"), read_records(datasets, "train"))
    return None


def write_test_run_file(engine: Engine, paths: Sequence[Path], run_file: Path) -> None:
    """Write the run file of the first VQA-Med test split among `paths`, if there is one. It is not scored."""
    for dataset in open_datasets(paths):
        if any(row.source == vqa_med.SOURCE for row in select_rows(read_records([dataset], "test", "train"))):
            write_predictions(engine, select_rows(load_records([dataset], "test")), run_file)
            console.print(f"Wrote the answers to the test split of {dataset.path} to {run_file}")
            return


def _index_diagnoses(rows: Sequence[Row]) -> dict[str, set[ImageFile]]:
    """Return the images of each diagnosis, by the answer's form in the official metric."""
    reader = StatementReader(load_base_vocabulary())
    images: dict[str, set[ImageFile]] = defaultdict(set)
    for row in rows:
        if (statement := reader.read_statement(row)) and statement.task == DIAGNOSIS_TASK:
            images[normalize_answer(row.answers[0])].add(row.image)
    return images
