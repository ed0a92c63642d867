import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from radvqa.bundle.manifest import GraphSpec
from radvqa.errors import CorruptBundleError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.stages import ExportSettings
from radvqa_training.export.added_heads import add_heads
from radvqa_training.export.graphs import create_cpu_session, export_graph
from radvqa_training.export.precisions import AccuracyCheck, export_precisions
from radvqa_training.export.weight_quantization import MAX_WEIGHT, ChannelStatistics, quantize_linear
from radvqa_training.models.image_network import ImageNetwork
from radvqa_training.tasks import create_task
from radvqa_training.trainer.linear_probe import LinearProbe
from support.training import DIAGNOSES, PLANES, create_sample, define_task, draw_image

DIAGNOSIS = define_task("abnormality", [f"diagnosis {number}" for number in range(40)], "retrieval_ranked")
TASKS = [DIAGNOSIS, define_task("finding", "abc", "multilabel"), define_task("plane", PLANES)]
PREPROCESSING = Preprocessing(size=64)
PIXELS = np.stack(
    [
        PREPROCESSING.resize_image(draw_image(DIAGNOSES[n % 4], PLANES[n // 4 % 2], n).convert("RGB"))
        for n in range(48)
    ]
)
NETWORKS = {
    "transformer": {
        "backbone": "vit_tiny_patch16_224",
        "depth": 2,
        "pooled_stages": [1],
        "standardise": True,
        "branch_pooling": 2,
        "patch_pooling": "log_sum_exp",
    },
    "resnest": {"backbone": "resnest14d", "depth": 2},
}


@torch.no_grad()
def run_network(network, pixels):
    return network(torch.from_numpy(pixels).permute(0, 3, 1, 2).float())


def export_untrained(kind, directory, calibration_pixels=PIXELS[:32], **settings):
    """Export an untrained network, with torch's own predictions as the correct labels."""
    torch.manual_seed(0)
    topics = [task.name for task in TASKS]
    network = ImageNetwork(
        NetworkSettings(topics=topics, pretrained=False, bilateral=True, **NETWORKS[kind]), 64, TASKS
    )
    for layer in network.modules():
        # timm starts each residual branch at zero, and patch pooling each head, which would hide errors.
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1
    for head in (*network.heads, *network.patch_heads):
        head.reset_parameters()
    run_network(network, PIXELS)
    predicted = run_network(network.eval(), PIXELS).logits["abnormality"].argmax(1)
    samples = [create_sample(abnormality=DIAGNOSIS.labels[index]) for index in predicted]
    check = AccuracyCheck(PIXELS, [create_task(DIAGNOSIS, samples)])
    return network, export_precisions(
        ExportSettings(**settings), network, "net", directory, calibration_pixels, check
    )


@pytest.fixture(scope="module", params=NETWORKS)
def graphs(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    settings = {"precisions": ["int8", "fp16", "fp32"], "compact_fp16": True, "max_accuracy_cost": 1}
    network, result = export_untrained(request.param, directory, **settings)
    return network, {precision: directory / name for precision, name in result.files.items()}


def run_graph(graph, pixels):
    session = create_cpu_session(graph)
    return dict(
        zip(
            [output.name for output in session.get_outputs()],
            session.run(None, {"pixels": pixels}),
            strict=True,
        )
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.1), ("int8", 0.3)])
def test_graph_outputs_match_torch_in_float32(graphs, precision, tolerance):
    network, files = graphs
    expected, actual = run_network(network, PIXELS[32:]), run_graph(files[precision], PIXELS[32:])
    assert {output.dtype for output in actual.values()} == {np.dtype("float32")}
    for name, tensor in {**expected.logits, "features": expected.features}.items():
        assert np.linalg.norm(actual[name] - tensor.numpy()) < tolerance * (tensor - tensor.mean(0)).norm()


def test_int8_graph_output_is_independent_of_batch(graphs):
    together, alone = run_graph(graphs[1]["int8"], PIXELS[:5]), run_graph(graphs[1]["int8"], PIXELS[3:4])
    for name in alone:
        np.testing.assert_allclose(together[name][3:4], alone[name], atol=1e-4)


def test_reduced_graphs_are_about_a_quarter_of_the_size(graphs):
    sizes = {precision: path.stat().st_size for precision, path in graphs[1].items()}
    assert max(sizes["int8"], sizes["fp16"]) < 0.35 * sizes["fp32"]


@pytest.mark.parametrize("graphs", ["transformer"], indirect=True)
def test_compact_fp16_graph_reads_weights_from_int8_file(graphs):
    stored = onnx.load(graphs[1]["fp16"], load_external_data=False).graph.initializer
    locations = [
        entry.value for tensor in stored for entry in tensor.external_data if entry.key == "location"
    ]
    assert len(locations) >= 3 * 4 and set(locations) == {graphs[1]["int8"].name}


@pytest.mark.parametrize("graphs", ["resnest"], indirect=True)
def test_activation_map_averages_to_best_logit(graphs):
    network, files = graphs
    outputs = run_graph(files["fp32"], PIXELS[:4])
    logits = outputs["abnormality"]
    biases = network.heads[0].bias.detach().numpy()[logits.argmax(1)]
    assert outputs["abnormality_heat"].shape == (4, 8, 8)
    np.testing.assert_allclose(outputs["abnormality_heat"].mean((1, 2)) + biases, logits.max(1), atol=1e-4)


def test_graph_file_holds_no_source_path(graphs):
    assert not any(b"radvqa_training" in path.read_bytes() for path in graphs[1].values())


def test_inaccurate_precision_is_replaced_by_fp32(tmp_path):
    # A black image does not show the ranges that the others need, so int8 clips them.
    _, result = export_untrained("transformer", tmp_path, calibration_pixels=np.zeros_like(PIXELS[:1]))
    assert result.scores["net_int8_accuracy_cost"] > 0.005 >= result.scores["net_fp16_accuracy_cost"]
    assert set(result.files) == {"fp16", "fp32"}
    assert {path.name for path in tmp_path.iterdir()} == set(result.files.values())


def test_quantize_linear_with_outlier_channel_stays_accurate():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(2000, 64)) * [1000, *[1] * 63]).astype(np.float32)
    weights = rng.normal(size=(64, 16)).astype(np.float32)
    weights[0] /= 1000
    statistics = ChannelStatistics(64)
    statistics.add_batch(inputs)
    layer = quantize_linear(weights, np.zeros(16, np.float32), statistics, center=True)

    levels = np.rint((inputs - layer.centers) / layer.divisors / layer.input_scale) + layer.input_zero_point
    restored = (levels.clip(0, 255) - layer.input_zero_point) * layer.input_scale
    error = restored @ (layer.weights * layer.weight_scales) + layer.bias - inputs @ weights
    assert np.abs(layer.weights).max() <= MAX_WEIGHT < 64
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(inputs @ weights)


def test_export_graph_differing_from_torch_is_refused(tmp_path):
    with pytest.raises(CorruptBundleError, match="differs from torch"):
        export_graph(
            nn.Linear(3, 2),
            lambda batch: {"x": torch.rand(batch, 3)},
            ["y"],
            tmp_path / "x.onnx",
            traced=nn.Linear(3, 2),
        )


@pytest.mark.parametrize("graphs", ["transformer"], indirect=True)
def test_heat_maps_of_patch_heads_are_the_patch_logits(graphs):
    network, files = graphs
    expected, actual = run_network(network, PIXELS[:4]), run_graph(files["fp32"], PIXELS[:4])
    best_maps = expected.patch_logits["plane"][range(4), expected.logits["plane"].argmax(1)]
    np.testing.assert_allclose(actual["finding_heat"], expected.patch_logits["finding"], atol=1e-4)
    np.testing.assert_allclose(actual["plane_heat"], best_maps, atol=1e-4)


def test_fp16_graph_with_fixed_batch_size_has_no_shape_operator(graphs, tmp_path):
    """A CUDA graph cannot capture a shape operator, which ONNX Runtime runs on the CPU."""
    options = onnxruntime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 4)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(graphs[1]["fp16"], options, providers=["CPUExecutionProvider"])
    nodes = onnx.load(tmp_path / "folded.onnx", load_external_data=False).graph.node
    assert not {node.op_type for node in nodes} & {"Shape", "Size", "Range", "ConstantOfShape", "If"}


def test_add_heads_gives_new_output_and_keeps_all_others(graphs, tmp_path):
    files = {precision: path.name for precision, path in graphs[1].items()}
    for path in graphs[1].values():
        shutil.copy(path, tmp_path)
    width = run_graph(graphs[1]["fp32"], PIXELS[:1])["features"].shape[1]
    head = LinearProbe(
        np.linspace(-1, 1, 2 * width, dtype=np.float32).reshape(width, 2), np.ones(2, np.float32)
    )

    add_heads(tmp_path, GraphSpec(files=files, preprocessing=PREPROCESSING), {"drain": head})

    for path in graphs[1].values():
        before, after = run_graph(path, PIXELS[:3]), run_graph(tmp_path / path.name, PIXELS[:3])
        np.testing.assert_allclose(after.pop("drain"), head.predict_logits(before["features"]), atol=0.02)
        np.testing.assert_equal(after, before)
        assert (tmp_path / path.name).stat().st_size < path.stat().st_size + 10 * head.weights.nbytes


class Reshaper(nn.Module):
    def forward(self, pixels):
        return pixels.view(-1, 2, 2).sum(1).exp()


def test_export_graph_output_named_like_an_operator_is_computed(tmp_path):
    path = tmp_path / "graph.onnx"
    export_graph(Reshaper(), lambda batch_size: {"pixels": torch.rand(batch_size, 4)}, ["view"], path)

    (values,) = create_cpu_session(path).run(["view"], {"pixels": np.zeros((1, 4), np.float32)})

    assert values.tolist() == [[1, 1]]
