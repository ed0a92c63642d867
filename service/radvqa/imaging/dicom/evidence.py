"""The rules by which a header establishes a frame's modality, plane, view and contrast (PS3.3)."""

import re
from collections.abc import Iterator

from pydicom.dataset import Dataset

from radvqa.imaging.dicom.geometry import is_screen_capture
from radvqa.imaging.dicom.header import DicomFile, get_codes, get_number, get_text
from radvqa.imaging.dicom.weighting import read_weighting
from radvqa.imaging.geometry import Orientation
from radvqa.imaging.metadata import NO_METADATA, Contrast, ImageMetadata, Modality, View

# Modality (C.7.3.1.1.1).
_MODALITIES: dict[str, Modality] = {
    "CT": "ct",
    "MR": "mri",
    **dict.fromkeys(("CR", "DX", "RG", "IO", "PX"), "x-ray"),
    "MG": "mammograph",
    **dict.fromkeys(("US", "IVUS"), "ultrasound"),
    **dict.fromkeys(("XA", "RF"), "fluoroscopy"),
    "NM": "nuclear medicine",
    "PT": "pet",
}
_CROSS_SECTIONAL_MODALITIES = ("ct", "mri", "pet", "nuclear medicine")
# For each view: the terms of View Position (C.8.1.1), then the SNOMED CT and the retired SNOMED RT values
# of View Code Sequence (CID 4010 and CID 4014).
_VIEW_CODES: dict[View, str] = {
    "ap": "AP 399348003 R-10206",
    "pa": "PA 272479007 R-40888 R-10214",
    "lateral": "LL RL LAT LATERAL 399067008 399173006 399198007 R-102CD R-10236 R-10232",
    "decubitus": "LLD RLD",
    "oblique": "LLO RLO 399182000 399135007 399356000 399006002 399038007 "
    "R-102C1 R-10220 R-40985 R-10212 R-10210",
    "cc": "CC 399162004 R-10242",
    "mlo": "MLO 399368009 R-10226",
}
_VIEWS = {code: view for view, codes in _VIEW_CODES.items() for code in codes.split()}
_MAMMOGRAPHY_VIEWS = ("cc", "mlo")

# Contrast/Bolus Agent is free text. Scanners and anonymizers also use it to say that there is no agent.
_NO_AGENT = re.compile(
    r"\b(NO|NOT|NON(?!.?IONIC)|NONE|NIL|WITHOUT|W/?O|OFF|FALSE|PRE|NULL|N/?A|NC|UNKNOWN|UNSPECIFIED|UNDEFINED"
    r"|OHNE|KEINE?S?|NEIN|SANS|AUCUN|SIN|SEM|SENZA|ZONDER|GEEN)\b"
    r"|NON.?CON|NO.?CON|PRE.?CON|UNENH|NATIV|PLAIN|ANONYM|REMOVED|DE.?IDENT|REDACTED|DUMMY"
    r"|^(N|C-|-C|X+|[^A-Z]*)$"
)
# A text that names only substances that do not enhance, with their amounts and routes: "Oral water 500 ml".
_INERT_SUBSTANCE = re.compile(r"\b(SALINE|NACL|WATER|H2O|AIR|CO2)\b")
_DOSAGE_WORDS = re.compile(r"(?<![A-Z])(NORMAL|FLUSH|ONLY|AND|ORAL|RECTAL|PO|IV|ML|CC)\b")
_ROUTES: dict[Contrast, re.Pattern[str]] = {
    "iv": re.compile(r"\bI\.?V\b|INTRAVEN"),
    "gi": re.compile(r"\bP\.?O\b|\bORAL|RECTAL|PER RECTUM"),
}


def read_metadata(file: DicomFile, frame_index: int, orientation: Orientation | None) -> ImageMetadata:
    """Return what the header establishes about the frame, whose `orientation` has been read."""
    header = file.header
    if is_screen_capture(file):
        return NO_METADATA
    modality = _MODALITIES.get(get_text(header, "Modality").upper())
    # The localizer of a CT is a projection, although it has the attributes of a slice.
    is_projection = modality == "ct" and "LOCALIZER" in get_codes(header, "ImageType")
    is_slice = modality in _CROSS_SECTIONAL_MODALITIES and not is_projection
    view = _read_view(header) if modality in ("x-ray", "mammograph") else None
    is_mammogram = modality == "mammograph" or view in _MAMMOGRAPHY_VIEWS
    return ImageMetadata(
        # A mammogram on a phosphor plate has the modality CR.
        modality="mammograph" if is_mammogram else modality,
        plane=orientation.plane if orientation and is_slice else None,
        view=view if is_mammogram == (view in _MAMMOGRAPHY_VIEWS) else None,
        weighting=read_weighting(file, frame_index) if modality == "mri" else None,
        contrast=_read_contrast(file, frame_index),
        is_oriented=orientation is not None and orientation.shows_both_sides,
    )


def _read_view(header: Dataset) -> View | None:
    """Return the view, unless View Position and View Code Sequence disagree."""
    codes = [get_text(item, "CodeValue") for item in header.get("ViewCodeSequence") or []]
    views = {_VIEWS[code] for code in (*get_codes(header, "ViewPosition"), *codes) if code in _VIEWS}
    return views.pop() if len(views) == 1 else None


def _read_contrast(file: DicomFile, frame_index: int) -> tuple[Contrast, ...]:
    """Read the Contrast/Bolus module (C.7.6.4) and its enhanced form (C.7.6.4b and C.7.6.16.2.12)."""
    header = file.header
    agent_items = list(header.get("ContrastBolusAgentSequence") or [])
    if usages := file.get_functional_group_items(frame_index, "ContrastBolusUsageSequence"):
        administered_numbers = {
            usage.get("ContrastBolusAgentNumber")
            for usage in usages
            if usage.get("ContrastBolusAgentAdministered") == "YES"
        }
        agent_items = [
            item for item in agent_items if item.get("ContrastBolusAgentNumber") in administered_numbers
        ]
    agents = [get_text(item, "CodeMeaning") for item in agent_items]
    if not usages:
        agents.append(get_text(header, "ContrastBolusAgent"))
    agents = [agent.upper().replace("_", " ") for agent in agents if agent]
    has_named_agent = any(map(_is_contrast_agent, agents))
    has_only_volume = not agents and not usages and (get_number(header, "ContrastBolusVolume") or 0) > 0
    if not (has_named_agent or has_only_volume):
        return ()
    route_text = " ".join([*agents, *_read_routes([header, *agent_items])]).upper()
    return ("contrast", *(route for route, pattern in _ROUTES.items() if pattern.search(route_text)))


def _is_contrast_agent(text: str) -> bool:
    remainder, inert_count = _INERT_SUBSTANCE.subn("", text)
    is_inert = inert_count and not re.search("[A-Z]", _DOSAGE_WORDS.sub("", remainder))
    return not (is_inert or _NO_AGENT.search(text))


def _read_routes(datasets: list[Dataset]) -> Iterator[str]:
    for dataset in datasets:
        yield get_text(dataset, "ContrastBolusRoute")
        for route in dataset.get("ContrastBolusAdministrationRouteSequence") or []:
            yield get_text(route, "CodeMeaning")
