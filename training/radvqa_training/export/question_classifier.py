"""Writes a fitted question classifier into a bundle, and verifies that it classifies as torch does."""

import logging
import shutil
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from transformers import BertConfig

from radvqa.errors import CorruptBundleError, NotFoundError
from radvqa.questions import classifier
from radvqa_training.config.questions import QuestionSettings
from radvqa_training.export.graphs import create_cpu_session, export_graph
from radvqa_training.questions.classifier import QuestionNetwork, create_encoder
from radvqa_training.trainer.question_classifier import (
    CHECKS_FILE,
    CONFIG_FILE,
    RUN_SUBDIRECTORY,
    WEIGHTS_FILE,
)

# int8 may move a question that lies between two classes.
_MAX_MEAN_PROBABILITY_SHIFT = 0.03


def export_router(settings: QuestionSettings, run_directory: Path, bundle_directory: Path) -> None:
    """Export the output of `fit_router` to the bundle's `router` directory."""
    source, target = run_directory / RUN_SUBDIRECTORY, bundle_directory / classifier.ROUTER_DIRECTORY
    if not (source / WEIGHTS_FILE).exists():
        raise NotFoundError("not_fitted", f"{source} holds no question classifier. Run the fit stage first.")
    config = BertConfig.from_json_file(source / CONFIG_FILE)
    network = QuestionNetwork(create_encoder(config))
    network.load_state_dict(load_file(source / WEIGHTS_FILE))
    network.encoder.set_attn_implementation("eager")

    def create_inputs(batch_size: int) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(batch_size)
        tokens = torch.randint(config.vocab_size, (batch_size, 7 + batch_size), generator=generator)
        return {classifier.TOKENS_INPUT: tokens}

    graph_path = target / classifier.GRAPH_FILE
    export_graph(
        network, create_inputs, [classifier.LOGITS_OUTPUT], graph_path, dynamic_axes=("batch", "tokens")
    )
    shutil.copyfile(source / classifier.TOKENIZER_FILE, target / classifier.TOKENIZER_FILE)
    spec = classifier.RouterSpec(min_probability=settings.min_probability)
    (target / classifier.SPEC_FILE).write_text(spec.model_dump_json() + "\n", encoding="utf-8")
    if settings.int8:
        _quantize_graph(graph_path)
        _verify_int8(network, target, (source / CHECKS_FILE).read_text(encoding="utf-8").splitlines())


def _quantize_graph(path: Path) -> None:
    model = onnx.load(path)
    model.graph.ClearField("value_info")  # The quantizer transposes weights, and rejects their old shapes.
    logging.disable(logging.WARNING)  # It advises a preprocessing that the exporter has already done.
    try:
        # 7-bit weights do not saturate on CPUs without VNNI.
        quantize_dynamic(model, path, per_channel=True, reduce_range=True, weight_type=QuantType.QInt8)
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def _verify_int8(network: QuestionNetwork, router_directory: Path, texts: list[str]) -> None:
    session = create_cpu_session(router_directory / classifier.GRAPH_FILE)
    shifts = []
    for encoding in Tokenizer.from_file(str(router_directory / classifier.TOKENIZER_FILE)).encode_batch(
        texts
    ):
        tokens = torch.tensor([encoding.ids[: classifier.MAX_TOKEN_COUNT]])
        (logits,) = session.run(None, {classifier.TOKENS_INPUT: tokens.numpy()})
        shifts.append((torch.from_numpy(logits).softmax(1) - network(tokens).softmax(1)).abs().max())
    if torch.stack(shifts).mean() > _MAX_MEAN_PROBABILITY_SHIFT:
        raise CorruptBundleError(
            "export_mismatch", "The int8 question classifier differs from torch's. Set questions.int8=false."
        )
