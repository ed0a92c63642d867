"""What a DICOM header establishes about a frame."""

import numpy as np
import pytest
from pydicom.sr._snomed_dict import mapping as snomed_mapping
from pydicom.sr.codedict import codes

from radvqa.imaging import ReadOptions, read_picture
from support.images import RAMP, build_dataset, encode_dicom

AXIAL = [1, 0, 0, 0, 1, 0]


def read_metadata(**attributes):
    return read_picture(encode_dicom(RAMP, **attributes)).metadata


@pytest.mark.parametrize(
    ("attributes", "terms"),
    [
        ({"Modality": "CT", "ImageOrientationPatient": AXIAL}, ("ct", "axial")),
        (
            {
                "Modality": "CT",
                "ImageOrientationPatient": AXIAL,
                "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"],
            },
            ("ct",),
        ),
        ({"Modality": "CT", "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, ()),
        ({"Modality": "OT", "ImageOrientationPatient": AXIAL, "SeriesDescription": "CT AXIAL"}, ()),
        ({"Modality": "PT"}, ("pet",)),
        ({"Modality": "DX", "ViewPosition": "RL"}, ("x-ray", "lateral")),
        ({"Modality": "CR", "ViewPosition": "LLD"}, ("x-ray", "decubitus")),
        ({"Modality": "CR", "ViewPosition": "CC"}, ("mammograph", "cc")),
        ({"Modality": "MG", "ViewPosition": "LL"}, ("mammograph",)),
        (
            {
                "Modality": "DX",
                "ViewPosition": "AP",
                "ViewCodeSequence": [build_dataset(CodeValue="272479007")],
            },
            ("x-ray",),
        ),
        ({"Modality": None}, ()),
    ],
)
def test_metadata_has_only_terms_that_header_settles(attributes, terms):
    assert read_metadata(**attributes).terms == terms


@pytest.mark.parametrize(
    ("code", "view"),
    [
        (codes.cid4010.AnteroPosterior, "ap"),
        (codes.cid4010.PosteroAnterior, "pa"),
        (codes.cid4010.LateralProjection, "lateral"),
        (codes.cid4010.LeftLateral, "lateral"),
        (codes.cid4010.RightLateral, "lateral"),
        (codes.cid4010.ObliqueProjection, "oblique"),
        (codes.cid4010.LeftAnteriorOblique, "oblique"),
        (codes.cid4010.RightAnteriorOblique, "oblique"),
        (codes.cid4010.LeftPosteriorOblique, "oblique"),
        (codes.cid4010.RightPosteriorOblique, "oblique"),
        (codes.cid4014.CranioCaudal, "cc"),
        (codes.cid4014.MedioLateralObliqueProjection, "mlo"),
    ],
    ids=lambda value: getattr(value, "meaning", value),
)
def test_view_code_of_standard_is_recognized(code, view):
    for value in (code.value, snomed_mapping["SCT"][code.value]):
        assert read_metadata(Modality="DX", ViewCodeSequence=[build_dataset(CodeValue=value)]).view == view


@pytest.mark.parametrize(
    ("sequence", "repetition_time", "echo_time", "inversion_time", "flip_angle", "weighting"),
    [
        ("SE", 500, 12, None, 90, "t1"),
        ("SE", 4000, 100, 0, 150, "t2"),
        ("SE", 700, 95, None, 150, "t2"),
        ("SE", 2800, 25, None, 150, "proton density"),
        ("SE", 2500, 50, None, 150, None),
        ("SE", 1200, 30, None, 120, None),
        ("SE", None, 70, None, 90, None),
        ("SE IR", 9000, 120, 2500, 150, "flair"),
        ("SE IR", 4000, 50, 160, 150, "stir"),
        ("SE IR", 2000, 9, 860, 150, "t1"),
        ("SE IR", 9000, 120, None, 150, None),
        ("SE", 4000, 80, 200, 150, None),
        ("GR IR", 2300, 3, 900, 9, "t1"),
        ("GR", 4.5, 2, None, 10, "t1"),
        ("GR", 250, 2.5, None, 70, "t1"),
        ("GR", 3.5, 1.7, None, 60, None),
        ("GR", 700, 20, None, 20, "t2*"),
        ("EP SE", 8000, 90, None, 90, None),
        ("", 4000, 100, None, 90, None),
    ],
)
def test_weighting_follows_sequence_timing(
    sequence, repetition_time, echo_time, inversion_time, flip_angle, weighting
):
    metadata = read_metadata(
        Modality="MR",
        ScanningSequence=sequence.split(),
        RepetitionTime=repetition_time,
        EchoTime=echo_time,
        InversionTime=inversion_time,
        FlipAngle=flip_angle,
    )
    assert metadata.weighting == weighting


@pytest.mark.parametrize(
    ("attributes", "weighting"),
    [
        ({"SeriesDescription": "T2 FLAIR"}, "t1"),
        ({"SeriesDescription": "TOF_3D_multi-slab"}, None),
        ({"ImageType": ["DERIVED", "PRIMARY", "T1 MAP"]}, None),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, None),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "adc"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"]}, "diffusion"),
        ({"ImageType": ["ORIGINAL", "PRIMARY"], "DiffusionBValue": 1000}, "diffusion"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "DiffusionBValue": 1000}, None),
        ({"DiffusionBValue": 0}, "t1"),
        ({"AcquisitionContrast": "T2"}, None),
    ],
)
def test_weighting_image_type_overrides_timing_and_description_never_sets_it(attributes, weighting):
    timing = {"ScanningSequence": "GR", "RepetitionTime": 8, "EchoTime": 3, "FlipAngle": 12}
    assert read_metadata(Modality="MR", **timing, **attributes).weighting == weighting


@pytest.mark.parametrize(
    ("description", "b_value", "weighting"),
    [("AX T2", None, "t2"), ("DWI_SSh", None, None), ("dADC", None, None), ("DWI_SSh", 800, "diffusion")],
)
def test_weighting_diffusion_series_without_b_value_is_not_t2(description, b_value, weighting):
    timing = {"ImageType": "ORIGINAL", "ScanningSequence": "SE", "RepetitionTime": 4000, "EchoTime": 85}
    metadata = read_metadata(Modality="MR", SeriesDescription=description, DiffusionBValue=b_value, **timing)
    assert metadata.weighting == weighting


def test_weighting_enhanced_file_is_per_frame():
    timing = build_dataset(MRTimingAndRelatedParametersSequence=[build_dataset(RepetitionTime=3000)])
    echoes = [build_dataset(MREchoSequence=[build_dataset(EffectiveEchoTime=time)]) for time in (15, 100)]
    data = encode_dicom(
        np.stack([RAMP] * 2),
        Modality="MR",
        NumberOfFrames=2,
        EchoPulseSequence="SPIN",
        SharedFunctionalGroupsSequence=[timing],
        PerFrameFunctionalGroupsSequence=echoes,
    )
    assert [read_picture(data, ReadOptions(index)).metadata.weighting for index in (0, 1)] == [
        "proton density",
        "t2",
    ]


@pytest.mark.parametrize(
    ("attributes", "contrast"),
    [
        ({"ContrastBolusAgent": "Omnipaque 350"}, ("contrast",)),
        ({"ContrastBolusAgent": "ISOVUE300/100", "ContrastBolusRoute": "IV"}, ("contrast", "iv")),
        ({"ContrastBolusAgent": "APPLIED", "ContrastBolusRoute": "Oral & IV"}, ("contrast", "iv", "gi")),
        ({"ContrastBolusVolume": 80}, ("contrast",)),
        ({"ContrastBolusAgent": "NONE", "ContrastBolusVolume": 80}, ()),
        ({"ContrastBolusAgent": "", "ContrastBolusRoute": "IV", "ContrastBolusVolume": 0}, ()),
        *(
            ({"ContrastBolusAgent": text}, ())
            for text in ("no contrast", "N/A", "0", "-", "ANONYMIZED", "non_con", "senza mdc")
        ),
        *(({"ContrastBolusAgent": text}, ()) for text in ("Normal saline", "Oral water 500ml", "NaCl 0.9%")),
        ({"ContrastBolusAgent": "Non-ionic iodinated"}, ("contrast",)),
        ({"ContrastBolusAgent": "Omnipaque and saline flush"}, ("contrast",)),
    ],
)
def test_contrast_is_stated_only_for_an_agent(attributes, contrast):
    metadata = read_metadata(Modality="CT", **attributes)
    assert metadata.contrast == contrast
    assert ("noncontrast" in metadata.undetermined_terms) == (not contrast)


def test_contrast_enhanced_frame_before_administration_has_none():
    route = build_dataset(CodeMeaning="Intravenous route")
    agent = build_dataset(
        CodeMeaning="Iohexol", ContrastBolusAgentNumber=1, ContrastBolusAdministrationRouteSequence=[route]
    )
    usages = [
        build_dataset(ContrastBolusAgentNumber=1, ContrastBolusAgentAdministered=value)
        for value in ("NO", "YES")
    ]
    data = encode_dicom(
        np.stack([RAMP] * 2),
        NumberOfFrames=2,
        ContrastBolusAgentSequence=[agent],
        PerFrameFunctionalGroupsSequence=[
            build_dataset(ContrastBolusUsageSequence=[usage]) for usage in usages
        ],
    )
    assert [read_picture(data, ReadOptions(index)).metadata.contrast for index in (0, 1)] == [
        (),
        ("contrast", "iv"),
    ]


@pytest.mark.parametrize(
    ("name", "question", "answer"),
    [
        ("ct_enhanced_shared_window", "is this a CT?", "yes"),
        ("ct_small_explicit_no_window", "was contrast given?", "yes"),
        ("mr_enhanced_per_frame_window", "T1 or T2?", "t1"),
        ("cr_chest_mono1_no_preamble", "which view is this?", "pa"),
    ],
)
def test_engine_answers_from_header(engine, shared_data, name, question, answer):
    (result,) = engine.ask(shared_data / "dicom" / f"{name}.dcm", question).answers
    assert (result.answer, result.source) == (answer, "metadata")
