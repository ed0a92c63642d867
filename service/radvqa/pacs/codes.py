"""The coded concepts that structure a report. The codes of labels come from the model's vocabulary.

They are spelled out because loading pydicom's code tables would cost every decoder process tens of megabytes.
"""

from typing import NamedTuple


class Concept(NamedTuple):
    value: str
    scheme: str
    meaning: str


ABSENT = Concept("272519000", "SCT", "Absent")
ALGORITHM_NAME = Concept("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Concept("111003", "DCM", "Algorithm Version")
ANATOMICAL_STRUCTURE = Concept("91723000", "SCT", "Anatomical Structure")
CERTAINTY = Concept("111012", "DCM", "Certainty of Finding")
COMMENT = Concept("121106", "DCM", "Comment")
DEVICE = Concept("121007", "DCM", "Device")
DEVICE_NAME = Concept("121013", "DCM", "Device Observer Name")
DEVICE_UID = Concept("121012", "DCM", "Device Observer UID")
DIAGNOSTIC_IMAGING_REPORT = Concept("18748-4", "LN", "Diagnostic Imaging Report")
FINDING = Concept("121071", "DCM", "Finding")
FINDING_SITE = Concept("363698007", "SCT", "Finding Site")
IMAGING_MEASUREMENTS = Concept("126010", "DCM", "Imaging Measurements")
IMAGING_PROCEDURE = Concept("363679005", "SCT", "Imaging procedure")
LANGUAGE = Concept("121049", "DCM", "Language of Content Item and Descendants")
LATERALITY = Concept("272741003", "SCT", "Laterality")
MEASUREMENT_GROUP = Concept("125007", "DCM", "Measurement Group")
MEASUREMENT_REPORT = Concept("126000", "DCM", "Imaging Measurement Report")
OBSERVER_TYPE = Concept("121005", "DCM", "Observer Type")
PRESENT = Concept("52101004", "SCT", "Present")
PROCEDURE_REPORTED = Concept("121058", "DCM", "Procedure reported")
SOURCE = Concept("260753009", "SCT", "Source")
TRACKING_IDENTIFIER = Concept("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Concept("112040", "DCM", "Tracking Unique Identifier")

SIDES = {
    "left": Concept("7771000", "SCT", "Left"),
    "right": Concept("24028007", "SCT", "Right"),
    "bilateral": Concept("51440002", "SCT", "Bilateral"),
}
YES_NO = {"yes": Concept("373066001", "SCT", "Yes"), "no": Concept("373067005", "SCT", "No")}

ENGLISH = Concept("en-US", "RFC5646", "English (United States)")
PERCENT = Concept("%", "UCUM", "Percent")

# The standard has no concepts for these fields of an answer. The prefix 99 marks a private scheme.
PRIVATE_SCHEME = "99RADVQA"
QUESTION = Concept("question", PRIVATE_SCHEME, "Question")
INTERPRETED_AS = Concept("interpreted_as", PRIVATE_SCHEME, "Interpreted as")
STATUS = Concept("status", PRIVATE_SCHEME, "Status")
ANSWER = Concept("answer", PRIVATE_SCHEME, "Answer")
ANSWER_SOURCE = Concept("source", PRIVATE_SCHEME, "Answered from")
