"""What the free text of a finding says about normality. `add-cases` and training both resolve it here."""

import re
from typing import Literal

type FindingKind = Literal["normal", "abnormal", "named", "ambiguous"]

# Words that describe the examination or qualify a statement, and change nothing about normality.
_NEUTRAL_WORDS = frozenset(
    """a an the this of on in for is are was were it there image images imaging scan study exam examination
    film radiograph radiographs radiographic radiographically radiological radiologic x ray xray xr cxr ct cta
    mr mri mra us ultrasound mammogram pet chest thorax lung lungs heart head brain abdomen abdominal pelvis
    spine neck cardiopulmonary pulmonary intracranial intrathoracic osseous bony appearance appearing appears
    looks seen identified detected noted found present demonstrated evident visible essentially grossly
    completely entirely impression result and age patient subject volunteer""".split()  # noqa: SIM905
)
_QUALIFIER = r"(?:acute|active|significant|apparent|obvious|gross|definite|focal|abnormal|pathologic(?:al)?)"
_GENERIC_FINDING = (
    r"(?:findings?|abnormalit(?:y|ies)|anomal(?:y|ies)|diseases?|patholog(?:y|ies)|process(?:es)?|lesions?)"
)
_NORMAL_STATEMENT = (
    r"(?:(?:normal|negative|unremarkable)(?: findings?| anatomy| limits)?|clear|neg|nad|wnl|nml|nil acute"
    r"|healthy(?: control)?|normal control|nofindings?|disease free|free disease"
    r"|within normal (?:limits|range)|not (?:abnormal|remarkable)|nothing(?: abnormal| acute| wrong)?"
    rf"|(?:no|without|negative)(?: evidence| signs?)?(?: {_QUALIFIER})* {_GENERIC_FINDING})"
)
_NORMAL = re.compile(rf"{_NORMAL_STATEMENT}(?: (?:with )?{_NORMAL_STATEMENT})*")
_ABNORMAL = re.compile(r"abnormal(?: findings?)?|abnormality|not normal|positive|pathologic(?:al)?")
# Placeholders, and statements that exclude one finding or call one structure normal: "no pneumothorax".
_AMBIGUOUS = re.compile(
    r"|n|na|nan|nil|none|null|unknown|unsure|uncertain|tbd|yes|true|false|[01]"
    r"|(?:no|not|without|unremarkable|negative(?! ulnar)|normal(?! pressure| variant))(?: .+)?"
    r"|.+ (?:normal|unremarkable|absent|excluded|ruled out|wnl|nad)|(?:.+ )?within normal .+"
    rf"|.+ no(?: {_QUALIFIER})* {_GENERIC_FINDING}|control|pending|non ?diagnostic"
)


def classify_finding(text: str, *, answers_question: bool = False) -> FindingKind:
    """Classify the text of a finding, ignoring letter case and punctuation.

    Args:
        text: A table's cell, such as "No acute abnormality." or "Appendicitis".
        answers_question: Whether `text` answers "what is abnormal?". "None" then means normal, whereas
            alone in a column it may be a missing value.

    Returns:
        `normal` if it says that nothing is wrong, `abnormal` if it says only that something is, `named` if
        it names a finding, and `ambiguous` if it settles neither: it must then not become a label.
    """
    words = re.findall(r"[^\W_]+", text.casefold())
    statement = " ".join(word for word in words if word not in _NEUTRAL_WORDS)
    if _NORMAL.fullmatch(statement) or (answers_question and statement == "none"):
        return "normal"
    if _ABNORMAL.fullmatch(statement):
        return "abnormal"
    return "ambiguous" if _AMBIGUOUS.fullmatch(statement) else "named"
