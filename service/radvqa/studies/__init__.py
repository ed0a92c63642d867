"""Whole studies: files are grouped into series by header, sampled, and answered once for each series."""

from radvqa.studies.aggregation import aggregate_series
from radvqa.studies.answering import answer_series, answer_study, create_study_pool, decode_sample
from radvqa.studies.limits import NO_LIMITS, StudyLimits
from radvqa.studies.scanning import scan_study
from radvqa.studies.schemas import SeriesResult, SeriesSummary, StudyReply
from radvqa.studies.series import Series
from radvqa.studies.upload import StudyUpload

__all__ = [
    "NO_LIMITS",
    "Series",
    "SeriesResult",
    "SeriesSummary",
    "StudyLimits",
    "StudyReply",
    "StudyUpload",
    "aggregate_series",
    "answer_series",
    "answer_study",
    "create_study_pool",
    "decode_sample",
    "scan_study",
]
