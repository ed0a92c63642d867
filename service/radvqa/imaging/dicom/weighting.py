"""The weighting of an MR frame, where its sequence attributes settle it (PS3.3 C.8.3.1 and C.8.13).

The standard defines the attributes but no thresholds. These cover the usual protocols from 1 to 3 T, and
leave a gap between any two weightings, in which the header says nothing.
"""

import math
import re
from dataclasses import dataclass

from pydicom.dataset import Dataset

from radvqa.imaging.dicom.header import DicomFile, get_codes, get_number, get_text
from radvqa.imaging.metadata import Weighting

# Acquisition Contrast (C.8.13.3.1.2).
_ACQUISITION_CONTRASTS: dict[str, Weighting] = {
    "T1": "t1",
    "T2": "t2",
    "T2_STAR": "t2*",
    "PROTON_DENSITY": "proton density",
    "FLUID_ATTENUATED": "flair",
    "STIR": "stir",
    "DIFFUSION": "diffusion",
}
# Words of Image Type for pixels that are not the signal's magnitude, and so have no weighting.
_COMPUTED_TYPE_WORDS = frozenset(
    {"MAP", "P", "PHASE", "PCA", "FA", "COLFA", "EADC", "EXP", "TENSOR", "PERFUSION", "VELOCITY", "FF", "ASL"}
)
_DIFFUSION_WEIGHTED_TYPE_WORDS = frozenset({"ORIGINAL", "TRACEW", "ISOTROPIC", "BVALUE", "DWI"})
_ANGIOGRAPHY_WORDS = frozenset({"ANGIO", "TOF", "MRA", "MRV", "CEMRA", "TWIST", "TRICKS"})
_DIFFUSION_WORDS = frozenset({"DWI", "DTI", "DIFF", "DIFFUSION", "ADC", "DADC"})


@dataclass(frozen=True)
class _PulseSequence:
    """Times are in milliseconds and the flip angle is in degrees. NaN, which fails every test, if absent."""

    techniques: frozenset[str]  # The terms of Scanning Sequence and Sequence Variant.
    repetition_time: float
    echo_time: float
    inversion_time: float
    flip_angle: float


def read_weighting(file: DicomFile, frame_index: int) -> Weighting | None:
    frame_type = file.get_functional_group(frame_index, "MRImageFrameTypeSequence")
    type_words = _split_words(frame_type, "FrameType", "ImageType", "ComplexImageComponent")
    if "ADC" in type_words:
        return "adc"
    # A description is often wrong, so it only withholds evidence.
    described_words = _split_words(file.header, "SeriesDescription", "ProtocolName")
    if type_words & _COMPUTED_TYPE_WORDS or _is_angiogram(file.header, type_words | described_words):
        return None

    declared = _ACQUISITION_CONTRASTS.get(get_text(frame_type, "AcquisitionContrast"))
    diffusion = file.get_functional_group(frame_index, "MRDiffusionSequence")
    if (
        declared == "diffusion"
        or "DIFFUSION" in type_words
        or (get_number(diffusion, "DiffusionBValue") or 0) > 0
    ):
        # A derived frame that does not say what it is may be a map.
        return "diffusion" if type_words & _DIFFUSION_WEIGHTED_TYPE_WORDS else None

    inferred = _classify_sequence(_read_sequence(file, frame_index))
    # Philips codes diffusion as spin echo, with T2 timing, and anonymizers remove its private b-value.
    if inferred == "t2" and _split_words(file.header, "SeriesDescription") & _DIFFUSION_WORDS:
        return None
    if not (declared and inferred) or declared == inferred:
        return declared or inferred
    # Scanners declare the variants of T2 weighting as T2.
    return inferred if declared == "t2" and inferred in ("flair", "stir", "t2*") else None


def _split_words(dataset: Dataset, *keywords: str) -> set[str]:
    return set(re.findall("[A-Z]+", " ".join(get_text(dataset, keyword) for keyword in keywords).upper()))


def _is_angiogram(header: Dataset, words: set[str]) -> bool:
    """Recognize an angiogram, which has the timing of a T1 image, by its flags or by `words`."""
    has_flag = header.get("AngioFlag") == "Y" or header.get("TimeOfFlightContrast") == "YES"
    return has_flag or bool(words & _ANGIOGRAPHY_WORDS)


def _read_sequence(file: DicomFile, frame_index: int) -> _PulseSequence:
    header = file.header
    timing, echo, modifier = (
        file.get_functional_group(frame_index, keyword)
        for keyword in ("MRTimingAndRelatedParametersSequence", "MREchoSequence", "MRModifierSequence")
    )
    echo_type = header.get("EchoPulseSequence")
    enhanced_techniques = {
        "SE": echo_type in ("SPIN", "BOTH"),
        "GR": echo_type in ("GRADIENT", "BOTH"),
        "EP": header.get("EchoPlanarPulseSequence") == "YES",
        "IR": modifier.get("InversionRecovery") == "YES",
        "SP": modifier.get("Spoiling") in ("RF", "RF_AND_GRADIENT"),
    }
    techniques = [*get_codes(header, "ScanningSequence"), *get_codes(header, "SequenceVariant")]
    return _PulseSequence(
        frozenset([*techniques, *(term for term, is_used in enhanced_techniques.items() if is_used)]),
        repetition_time=get_number(timing, "RepetitionTime") or math.nan,
        echo_time=get_number(echo, "EffectiveEchoTime") or get_number(echo, "EchoTime") or math.nan,
        inversion_time=get_number(modifier, "InversionTimes")
        or get_number(modifier, "InversionTime")
        or math.nan,
        flip_angle=get_number(timing, "FlipAngle") or math.nan,
    )


def _classify_sequence(sequence: _PulseSequence) -> Weighting | None:
    techniques = sequence.techniques
    if "EP" in techniques:
        return None
    if sequence.inversion_time > 0:
        return _classify_inversion_recovery(sequence)
    if "GR" in techniques:
        return None if "SE" in techniques else _classify_gradient_echo(sequence)
    return _classify_spin_echo(sequence) if "SE" in techniques and "IR" not in techniques else None


def _classify_inversion_recovery(sequence: _PulseSequence) -> Weighting | None:
    inversion_time, echo_time = sequence.inversion_time, sequence.echo_time
    if 300 <= inversion_time <= 1400 and echo_time <= 30:
        return "t1"
    if "GR" in sequence.techniques:
        # A short inversion time here belongs to a fat-selective pulse.
        return _classify_gradient_echo(sequence) if inversion_time < 300 else None
    if 1500 <= inversion_time <= 3000 and echo_time >= 70:
        return "flair"
    is_stir = (
        "IR" in sequence.techniques and 100 <= inversion_time <= 250 and sequence.repetition_time >= 1500
    )
    return "stir" if is_stir else None


def _classify_spin_echo(sequence: _PulseSequence) -> Weighting | None:
    repetition_time, echo_time = sequence.repetition_time, sequence.echo_time
    if repetition_time <= 900 and echo_time <= 30:
        return "t1"
    # A single-shot sequence reports a short repetition time, but its echo time is long.
    if echo_time >= 80 or (repetition_time >= 2000 and echo_time >= 60):
        return "t2"
    return "proton density" if repetition_time >= 1800 and echo_time <= 40 else None


def _classify_gradient_echo(sequence: _PulseSequence) -> Weighting | None:
    repetition_time, flip_angle = sequence.repetition_time, sequence.flip_angle
    if sequence.echo_time >= 15 and flip_angle <= 30:
        return "t2*"
    if not sequence.echo_time <= 8:
        return None
    if repetition_time <= 15 or "MP" in sequence.techniques:
        # Balanced steady-state sequences are as fast, but have larger flip angles.
        return "t1" if 7 <= flip_angle <= 25 else None
    if repetition_time <= 50:
        return "t1" if "SP" in sequence.techniques and 20 <= flip_angle <= 50 else None
    return "t1" if repetition_time <= 500 and flip_angle >= 50 else None
