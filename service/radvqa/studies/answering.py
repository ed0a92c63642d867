"""Answers questions about a study: decodes each series' sample, runs the engine, and aggregates."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from radvqa.errors import RadvqaError
from radvqa.imaging import DecoderPool, PreprocessedImage
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.imaging.reader import decode_frames
from radvqa.studies.aggregation import aggregate_series
from radvqa.studies.files import StudyInput
from radvqa.studies.scanning import scan_study
from radvqa.studies.schemas import SeriesResult, StudyReply
from radvqa.studies.series import Series, SeriesFrame
from radvqa.utils.cpu import get_cpu_count

if TYPE_CHECKING:
    from radvqa.engine import Engine, ParsedRequest

# Each decoder process takes time to start and holds its own copy of the parsers.
MAX_STUDY_DECODERS = 4


def create_study_pool() -> DecoderPool:
    """Start as many decoder processes as one study can keep busy."""
    return DecoderPool(min(get_cpu_count(), MAX_STUDY_DECODERS))


def answer_study(
    engine: Engine,
    files: StudyInput,
    *questions: str,
    min_confidence: float | None = None,
    use_metadata: bool = True,
    pool: DecoderPool | None = None,
) -> StudyReply:
    """Answer `questions` once for each series in `files`.

    Args:
        engine: From `radvqa.load`.
        files: One or more of: a directory, a zip, a NIfTI file or an image file, as paths or bytes.
        min_confidence: From 0 to 1. It replaces the model's own thresholds, but never states an absence.
        use_metadata: False answers from the pixels alone. Headers still group, sort and turn the frames.
        pool: Parses and decodes the files. By default, one is started for this call.
    """
    from radvqa.engine import AnswerOptions

    request = engine.parse(questions, AnswerOptions(min_confidence=min_confidence, use_metadata=use_metadata))
    with nullcontext(pool) if pool else create_study_pool() as pool:
        results = [answer_series(engine, request, series, pool) for series in scan_study(files, pool)]
    return StudyReply(request_id=request.request_id, model=engine.model, series=results)


def answer_series(engine: Engine, request: ParsedRequest, series: Series, pool: DecoderPool) -> SeriesResult:
    """Answer the questions of `request` about one of the series that `scan_study` returned."""
    images = decode_sample(series, request.preprocessings, pool)
    futures = [image if isinstance(image, RadvqaError) else engine.submit(request, image) for image in images]
    outputs = [future if isinstance(future, RadvqaError) else future.result() for future in futures]
    return aggregate_series(engine, request, series, outputs)


def decode_sample(
    series: Series,
    preprocessings: Sequence[Preprocessing],
    pool: DecoderPool,
    max_parallel: int | None = None,
) -> list[PreprocessedImage | RadvqaError]:
    """Return the image or the error of each frame of `series.sample`, reading each file once.

    At most `max_parallel` calls are in `pool` at a time.
    """
    frames_by_file: dict[int, list[SeriesFrame]] = defaultdict(list)
    for frame in series.sample:
        frames_by_file[frame.reference.instance_index].append(frame)
    results = pool.map(partial(_decode_file_frames, preprocessings), frames_by_file.values(), max_parallel)
    results_by_file = dict(zip(frames_by_file, results, strict=True))
    images: list[PreprocessedImage | RadvqaError] = []
    for frame in series.sample:
        result = results_by_file[frame.reference.instance_index]
        images.append(result if isinstance(result, RadvqaError) else result[frame.reference.frame])
    return images


def _decode_file_frames(
    preprocessings: Sequence[Preprocessing], frames: Sequence[SeriesFrame]
) -> dict[int, PreprocessedImage | RadvqaError]:
    return decode_frames(frames[0].source, preprocessings, [frame.reference.frame for frame in frames])
