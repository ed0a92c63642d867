"""One HTML file that holds a whole evaluation, and its plots as separate files."""

from base64 import b64encode
from collections import Counter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from radvqa import NOTICE
from radvqa_training.data.identifiers import MAX_CASE_ID_DISTANCE
from radvqa_training.evaluation import plots, results
from radvqa_training.evaluation.probes import NORMALITY_QUESTION

REPORT_FILE = "report.html"
MAX_LISTED_CONFUSIONS = 20


def write_report(evaluation: results.Evaluation, directory: Path, subject: str) -> None:
    """Write `REPORT_FILE` and the plots to `directory`. `subject` describes what was scored."""
    images = {
        "reliability": plots.plot_reliability(evaluation.outcomes),
        "coverage": plots.plot_coverage(evaluation.outcomes),
        "top5": plots.plot_top5(evaluation.groups["by_category"]),
        "long_tail": plots.plot_long_tail(evaluation.diagnosis_counts),
        "auroc": plots.plot_aurocs(evaluation.label_scores),
    }
    pngs = {name: png for name, png in images.items() if png}
    for name, png in pngs.items():
        (directory / f"{name}.png").write_bytes(png)
    # A wrong yes or no means nothing without its question.
    confusions = Counter(
        (
            outcome.category,
            outcome.row.question if outcome.is_yes_no else "",
            outcome.row.answers[0],
            outcome.top_candidate,
        )
        for outcome in evaluation.outcomes
        if outcome.top_candidate and not outcome.is_correct
    )
    environment = Environment(loader=PackageLoader(__name__, ""), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("report.html.jinja").render(
        evaluation=evaluation,
        results=results,
        subject=subject,
        images={name: b64encode(png).decode() for name, png in pngs.items()},
        confusions=confusions.most_common(MAX_LISTED_CONFUSIONS),
        normality_question=NORMALITY_QUESTION,
        case_distance=MAX_CASE_ID_DISTANCE,
        notice=NOTICE,
    )
    (directory / REPORT_FILE).write_text(page, encoding="utf-8")
