import pytest
import timm
import torch
from safetensors.torch import save_file

from radvqa.errors import RadvqaError
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.models.image_network import ImageNetwork
from support.training import define_task

TASKS = [define_task("abnormality", "abcde", "retrieval_ranked"), define_task("plane", "abc")]
SIZE = 32


def create_network(backbone, **settings):
    settings = NetworkSettings(
        backbone=backbone, topics=[task.name for task in TASKS], pretrained=False, **settings
    )
    return ImageNetwork(settings, SIZE, TASKS).eval()


def draw_images():
    return torch.rand(2, 3, SIZE, SIZE) * 255


@pytest.mark.parametrize(("backbone", "options"), [("resnest14d", {}), ("test_vit", {"img_size": SIZE})])
def test_backbone_from_weights_file_matches_timm_model(backbone, options, tmp_path):
    original = timm.create_model(backbone, **options).eval()
    for parameter in original.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    save_file(original.state_dict(), tmp_path / "weights.safetensors")
    network, batch = create_network(backbone, weights=tmp_path / "weights.safetensors"), draw_images()
    mean, std = (torch.tensor(original.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = original.forward_head(original.forward_features((batch / 255 - mean) / std), pre_logits=True)
    torch.testing.assert_close(
        network(batch).features[:, : expected.shape[1]], expected, rtol=1e-3, atol=1e-4
    )


def test_vgg_from_file_without_dense_layers_loads(tmp_path):
    with torch.device("meta"):
        shapes = timm.create_model("vgg16").state_dict()
    weights = {key: torch.full(value.shape, 0.001) for key, value in shapes.items() if "features" in key}
    save_file(weights, tmp_path / "vgg.safetensors")
    network = create_network("vgg16", weights=tmp_path / "vgg.safetensors", pooled_stages=[1])
    assert all((parameter == 0.001).all() for parameter in network.backbone.parameters())
    assert network(draw_images()).features.shape == (2, 64 + 512)


@pytest.mark.parametrize(
    ("backbone", "width"), [("resnest14d", 2 * 2048), ("resnet18", 2 * 512), ("test_vit", 4 * 64)]
)
def test_bilateral_network_ranked_head_reads_both_branches(backbone, width):
    network = create_network(backbone, bilateral=True)
    outputs = network(draw_images())
    assert outputs.features.shape == (2, width)
    assert torch.equal(outputs.logits["abnormality"], network.heads[0](outputs.features))


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_bilateral_network_in_training_gives_each_branch_its_own_image(backbone):
    network, first, second = (
        create_network(backbone, bilateral=True, pooled_stages=[1]),
        draw_images(),
        draw_images(),
    )
    for parameter in network.rebalancing_block.parameters():
        parameter.data += 0.1
    alone = network(first).logits

    def predict_diagnosis(*arguments):
        return network(*arguments).logits["abnormality"]

    torch.testing.assert_close(predict_diagnosis(first, first, 0.5), alone["abnormality"])
    torch.testing.assert_close(
        predict_diagnosis(first, second, 1.0), predict_diagnosis(first, draw_images(), 1.0)
    )
    torch.testing.assert_close(
        predict_diagnosis(first, second, 0.0), predict_diagnosis(draw_images(), second, 0.0)
    )
    assert not torch.allclose(predict_diagnosis(first, second, 0.5), alone["abnormality"])
    torch.testing.assert_close(network(first, second, 0.1).logits["plane"], alone["plane"])


def test_features_with_depth_and_pooled_stages_have_their_widths():
    assert create_network("resnet18", depth=3, pooled_stages=[1, 2])(draw_images()).features.shape == (
        2,
        64 + 128 + 256,
    )


@pytest.mark.parametrize(
    ("backbone", "settings", "message"),
    [
        ("resnet17", {}, "not a model that timm knows"),
        ("test_efficientnet", {}, "is not a ResNet"),
        ("test_resnet", {"depth": 5}, "has 4 stages"),
        ("test_resnet", {"depth": 2, "pooled_stages": [3]}, "has 2 stages"),
        ("vit_small_patch14_dinov2", {}, "multiple of 14"),
        ("test_resnet", {"weights": "absent.safetensors"}, "does not exist"),
        ("test_resnet", {"weights": __file__}, "Cannot load the backbone"),
    ],
)
def test_unsupported_backbone_settings_are_refused_with_cause(backbone, settings, message):
    with pytest.raises(RadvqaError, match=message):
        create_network(backbone, **settings)


def test_frozen_blocks_freeze_the_stem_and_first_blocks_only():
    backbone = create_network("test_vit", frozen_blocks=2).backbone
    layers = [backbone.stem, *backbone.blocks[:3]]
    assert [next(layer.parameters()).requires_grad for layer in layers] == [False, False, False, True]


def test_patch_dropout_applies_only_when_requested():
    network = create_network("test_vit", patch_pooling="log_sum_exp", patch_dropout=0.5)
    assert network(draw_images()).patch_logits["plane"].isfinite().all()
    output = network.train()(draw_images(), patch_dropout=0.5)
    assert output.patch_logits["plane"].isfinite().float().mean() == 0.5
    assert output.logits["plane"].isfinite().all()
