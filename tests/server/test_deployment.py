"""A running server follows its registry."""

import shutil
import time
from collections import Counter

import pytest

from radvqa.bundle.storage import read_manifest, write_manifest
from radvqa.bundle.tasks import MulticlassSpec
from radvqa.imaging.preprocessing import Preprocessing
from support.load import build_answer_request, generate_load
from support.server import QUESTION, assert_problem, read_response, run_server, wait_until
from support.starter import STARTER


@pytest.fixture(scope="module")
def registry_server(registry):
    registry.promote("blue:1")
    with run_server("--registry", registry.root, "--max-pinned", 1) as server:
        yield server


@pytest.fixture(autouse=True)
def _reset_aliases(registry_server, registry):
    registry.promote("blue:1")
    registry.clear("canary")
    registry.clear("shadow")
    wait_until(lambda: get_aliases(registry_server) == {"production": "blue:1"})


def format_model(model):
    return "{name}:{version}".format(**model)


def get_aliases(server):
    return {
        alias: format_model(model) for alias, model in server.http.get("/v1/models").json()["aliases"].items()
    }


def get_answering_model(server, image, **fields):
    """With a question that the router declines, so that no network runs."""
    return format_model(server.ask(image, "who won the match?", **fields).json()["model"])


def publish_modified(registry, starter, name, **changes):
    with registry.open_staging_directory() as staged:
        shutil.copytree(starter, staged, dirs_exist_ok=True)
        write_manifest(staged, read_manifest(starter).model_copy(update=changes))
        return registry.commit_version(staged, name)


def test_promotion_and_rollback_under_load_fail_no_request(registry_server, registry, radiology_png):
    with generate_load(registry_server.port, radiology_png, clients=3) as load:
        load.wait_for_model("blue:1")
        registry.promote("green:1")
        load.wait_for_model("green:1")
        registry.rollback()
        wait_until(lambda: get_aliases(registry_server) == {"production": "blue:1"})
        load.wait_for_model("blue:1")

    assert load.count_statuses().keys() == {200}
    assert (
        registry_server.read_metric("radvqa_model_info", model="blue:1", alias="production", device="cpu")
        == 1
    )
    assert not registry_server.has_metric("radvqa_model_info", model="green:1")


def test_promotion_during_request_keeps_its_version(registry_server, registry, radiology_png):
    admitted = registry_server.count_admitted()
    with registry_server.connect() as connection:
        with registry_server.suspend_decoders():
            connection.sendall(build_answer_request(radiology_png))
            wait_until(lambda: registry_server.count_admitted() > admitted)
            registry.promote("green:1")
            wait_until(lambda: get_aliases(registry_server) == {"production": "green:1"})

        assert format_model(read_response(connection).json()["model"]) == "blue:1"


def test_repeated_promotions_do_not_grow_memory(registry_server, registry, radiology_png):
    def promote_and_wait(model):
        registry.promote(model)
        wait_until(lambda: get_answering_model(registry_server, radiology_png) == model)
        registry_server.ask(radiology_png)

    promote_and_wait("green:1")
    promote_and_wait("blue:1")
    time.sleep(2)
    baseline_mib = registry_server.measure_memory_mib()

    for model in ["green:1", "blue:1"] * 2:
        promote_and_wait(model)

    wait_until(lambda: registry_server.measure_memory_mib() < baseline_mib + 25, timeout_s=30)


def test_corrupt_version_leaves_previous_serving(registry_server, registry, starter, radiology_png):
    version = registry.publish(starter, "rotten")
    with registry_server.suspend_process():  # Promotion verifies, so the damage has to come just after it.
        registry.promote("rotten:1")
        (version.directory / "vocabulary.json").write_text("{}")
    wait_until(lambda: registry_server.read_metric("radvqa_alias_stale", alias="production") == 1)

    assert get_answering_model(registry_server, radiology_png) == "blue:1"
    assert registry_server.http.get("/readyz").status_code == 200
    assert registry_server.read_metric("radvqa_model_loads_total", outcome="failed") >= 1
    assert any("vocabulary.json" in line.get("detail", "") for line in registry_server.read_log())
    problem = assert_problem(registry_server.ask(radiology_png, model="rotten:1"), 503, "damaged_bundle")
    assert "rotten:1" in problem["detail"] and str(registry.root) not in problem["detail"]
    assert {
        m["name"] for m in registry_server.http.get("/v1/models").json()["models"] if not m["readable"]
    } == {"rotten"}

    registry.rollback()
    wait_until(lambda: registry_server.read_metric("radvqa_alias_stale") == 0)


def test_unmounted_registry_keeps_production_serving(registry_server, registry, radiology_png):
    moved = registry.root.rename(registry.root.with_name("unmounted"))
    try:
        wait_until(lambda: registry_server.read_metric("radvqa_alias_stale", alias="production") == 1)
        assert get_answering_model(registry_server, radiology_png) == "blue:1"
        for pinned in ("shadow", "blue", "starter"):
            assert_problem(registry_server.ask(radiology_png, model=pinned), 503, "registry_unreadable")
    finally:
        moved.rename(registry.root)


def test_canary_receives_share_of_unpinned_requests(registry_server, registry, radiology_png):
    registry.promote("green:1", "canary", share=0.25)
    wait_until(lambda: registry_server.http.get("/v1/models").json()["canary_share"] == 0.25)

    models = Counter(get_answering_model(registry_server, radiology_png) for _ in range(300))

    assert 35 < models["green:1"] < 120  # 75 is expected, and these are over five deviations away
    assert {get_answering_model(registry_server, radiology_png, model="production") for _ in range(25)} == {
        "blue:1"
    }
    assert get_answering_model(registry_server, radiology_png, model="canary") == "green:1"


def test_shadow_same_model_counts_agreement(registry_server, registry, ct_dicom):
    registry.promote("green:1", "shadow")
    wait_until(lambda: "shadow" in get_aliases(registry_server))

    replies = [registry_server.ask(ct_dicom, QUESTION, "what plane is this?").json() for _ in range(3)]

    assert {format_model(reply["model"]) for reply in replies} == {"blue:1"}
    wait_until(
        lambda: (
            registry_server.read_metric("radvqa_shadow_answers_total", model="green:1", outcome="agree") == 6
        )
    )
    assert (
        registry_server.read_metric("radvqa_shadow_answers_total", model="green:1", outcome="disagree") == 0
    )


def test_shadow_other_preprocessing_counts_disagreement(registry_server, registry, starter, engine, ct_dicom):
    manifest, graph = engine.manifest, engine.manifest.retrieval_graph
    question = "what organ system is shown?"
    second_label = engine.ask(ct_dicom, question).answers[0].candidates[1].answer
    task = manifest.tasks["organ"].model_dump()
    for calibration in task["domains"].values():
        calibration |= {"offsets": {second_label: 99}, "neighbor_weight": 0}
    cropping = Preprocessing(size=graph.preprocessing.size, resize="center_crop")
    publish_modified(
        registry,
        starter,
        "odd",
        tasks=manifest.tasks | {"organ": MulticlassSpec(**task)},
        graphs=manifest.graphs
        | {manifest.retrieval.graph: graph.model_copy(update={"preprocessing": cropping})},
    )
    registry.promote("odd:1", "shadow")
    wait_until(lambda: "shadow" in get_aliases(registry_server))

    registry_server.ask(ct_dicom, question)

    wait_until(
        lambda: (
            registry_server.read_metric("radvqa_shadow_answers_total", model="odd:1", outcome="disagree") == 1
        )
    )


def test_reused_version_number_serves_new_content(registry_server, registry, starter, radiology_png):
    def get_description():
        models = registry_server.http.get("/v1/models").json()["models"]
        return next(model["description"] for model in models if model["name"] == "site")

    version = publish_modified(registry, starter, "site", description="first")
    assert get_answering_model(registry_server, radiology_png, model="site:1") == "site:1"
    assert get_description() == "first"

    with registry_server.suspend_process():
        manifest = read_manifest(version.directory).model_copy(update={"description": "second"})
        write_manifest(version.directory, manifest)
        registry.promote("site:1")
    wait_until(lambda: get_aliases(registry_server) == {"production": "site:1"})

    wait_until(lambda: get_description() == "second", timeout_s=20)


def test_deleted_version_is_no_longer_served_from_its_pin(registry_server, registry, starter, radiology_png):
    version = registry.publish(starter, "retired")
    assert get_answering_model(registry_server, radiology_png, model="retired:1") == "retired:1"

    shutil.rmtree(version.directory)

    wait_until(lambda: registry_server.ask(radiology_png, model="retired:1").status_code == 404, timeout_s=20)


def test_service_name_means_production_unless_registry_has_it(registry_server, registry, starter):
    def get_versions():
        return registry_server.http.get("/v2/models/radvqa").json()["versions"]

    assert get_versions() == ["1"]
    registry.publish(starter, "radvqa")
    registry.publish(starter, "radvqa")

    wait_until(lambda: get_versions() == ["1", "2"], timeout_s=20)


def test_pinned_versions_are_loaded_on_demand_up_to_limit(registry_server, registry, radiology_png):
    state = registry.read_state()

    assert get_answering_model(registry_server, radiology_png, model="green") == "green:1"
    assert get_answering_model(registry_server, radiology_png, model=STARTER) == STARTER

    assert registry_server.read_metric("radvqa_model_info", alias="pinned") == 1
    assert registry_server.read_metric("radvqa_model_info", alias="pinned", model=STARTER) == 1
    assert get_answering_model(registry_server, radiology_png) == "blue:1"
    assert registry.read_state() == state
