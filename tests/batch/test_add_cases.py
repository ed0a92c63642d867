import json
import subprocess
import sys
from io import BytesIO

import pytest
from PIL import Image

import radvqa
from radvqa.batch.add_cases import add_cases
from radvqa.bundle.storage import read_manifest, write_manifest
from radvqa.errors import InvalidInputError
from radvqa.retrieval.cases import load_cases
from support.cli import assert_succeeds
from support.release import RELEASED_BUNDLE
from support.starter import STARTER
from support.two_graph_bundle import write_two_graph_bundle

FINDING = "what is abnormal in this image?"
MAIN_WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from radvqa.cli import main; main()"


@pytest.fixture
def site(tmp_path, radiology_png, ct_dicom):
    directory = tmp_path / "site"
    directory.mkdir()
    (directory / "Doe.dcm").write_bytes(ct_dicom)
    for degrees in (90, 180, 270):
        Image.open(BytesIO(radiology_png)).rotate(degrees).save(directory / f"{degrees}.png")
    return directory


def write_table(site, *lines):
    (site / "cases.csv").write_text("\n".join(lines))
    return site / "cases.csv"


def test_add_cases_to_starter_answers_new_finding_without_torch(site, registry, engine):
    known_finding = next(filter(str.isalpha, engine.vocabulary.labels["abnormality"]))
    rows = [
        "Doe.dcm,Lantern Sign,,CT,",
        "90.png,lantern-sign,b,,Axial",
        f"180.png,{known_finding.upper()},c,,",
    ]
    table = write_table(site, "image,finding,id,modality,plane,organs", *rows, "270.png,Normal,d,,")
    arguments = ["models", "add-cases", table, "--model", STARTER, "--name", "site", "--json"]
    result = subprocess.run(
        [sys.executable, "-c", MAIN_WITHOUT_TORCH, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "not used: organs" in result.stderr
    report = json.loads(result.stdout)
    assert (report["id"], report["cases"], report["new_findings"]) == ("site:1", 4, ["lantern sign"])

    site_engine = radvqa.load("site:1", device="cpu")
    reply = site_engine.ask(site / "Doe.dcm", FINDING, "is this a ct?", min_confidence=0, use_metadata=False)
    finding, modality = reply.answers
    assert finding.answer == finding.similar_cases[0].answer == "lantern sign"
    assert finding.similar_cases[0].similarity > 0.99
    assert modality.similar_cases[0].id == finding.similar_cases[0].id
    assert modality.similar_cases[0].answer == "yes"
    assert "Doe" not in reply.model_dump_json()
    assert (site_engine.manifest.lineage.derived_from, site_engine.manifest.scores) == (STARTER, {})
    assert str(registry.resolve().id) == "shapes:1"

    with pytest.raises(InvalidInputError, match="the same image is already in site:1"):
        add_cases(registry, table, "site")


def test_add_cases_normal_wordings_are_indexed_as_normal(site, registry):
    wordings = ["Normal.", "No finding", "No acute abnormality", "unremarkable", "negative"]
    rows = [f"90.png,{wording},case-{number}" for number, wording in enumerate(wordings)]
    result = add_cases(registry, write_table(site, "image,finding,id", *rows, "180.png,Abnormal,other"))
    labels = [case.labels for case in load_cases(result.version.directory)[-6:]]
    assert labels == [{"normality": ["normal"]}] * 5 + [{"normality": ["abnormal"]}]
    assert result.new_findings == []


def test_add_cases_extends_format_1_and_then_format_2(site, registry):
    first = add_cases(registry, write_table(site, "image,finding,id", "90.png,lantern sign,a"), name="site")
    assert json.loads((first.version.directory / "manifest.json").read_bytes())["format_version"] == 2
    add_cases(registry, write_table(site, "image,finding,id", "Doe.dcm,candle sign,b"), "site")
    engine = radvqa.load("site:2", device="cpu")
    for file, expected in [("90.png", ("a", "lantern sign")), ("Doe.dcm", ("b", "candle sign"))]:
        nearest_case = engine.ask(site / file, FINDING).answers[0].similar_cases[0]
        assert (nearest_case.id, nearest_case.answer) == expected


def test_add_cases_keeps_every_task_of_two_graph_bundle(site, registry, tmp_path_factory):
    write_two_graph_bundle(bundle_directory := tmp_path_factory.mktemp("bundle"))
    base = registry.publish(bundle_directory, "findings")
    version = add_cases(
        registry, write_table(site, "image,finding,id", "90.png,normal,a"), "findings"
    ).version
    assert version.verify().tasks == base.verify().tasks
    reply = radvqa.load("findings:2", device="cpu").ask(site / "90.png", "is this normal?")
    assert reply.answers[0].similar_cases[0].id == "a"
    assert "tasks.side" in assert_succeeds("models", "show", "findings:2")


def test_add_cases_reports_all_bad_rows_and_publishes_nothing(site, registry):
    (site / "empty.png").touch()
    causes_by_row = {
        "gone.png,cyst,,": "no file",
        "empty.png,cyst,,": "empty",
        "90.png,,,": "no label",
        "90.png,n/a,,": "not a finding",
        "90.png,no pneumothorax,,": "not a finding",
        "90.png,cyst,sideways,": "'sideways' is not one of: .*axial",
        "270.png,cyst,,a": "'a' is already on line 2",
    }
    table = write_table(site, "image,finding,plane,id", "180.png,cyst,,a", *causes_by_row)
    causes = "".join(
        f"\n  .*line {line}: .*{cause}.*" for line, cause in enumerate(causes_by_row.values(), 3)
    )
    versions = registry.versions()
    with pytest.raises(InvalidInputError, match=f"7 rows:{causes}$"):
        add_cases(registry, table)
    assert registry.versions() == versions


def test_add_cases_classifier_only_model_refuses_new_finding(site, registry):
    directory = registry.publish(RELEASED_BUNDLE, "paper").directory
    manifest = read_manifest(directory)
    domains = manifest.tasks["abnormality"].domains
    domains["any"] = domains["any"].model_copy(update={"neighbor_weight": 0.0})
    write_manifest(directory, manifest)
    with pytest.raises(InvalidInputError, match="line 2: 'lantern sign' is new"):
        add_cases(registry, write_table(site, "image,finding", "90.png,lantern sign"), "paper")
