"""Frozen backbones' pooled features, computed once for each image."""

from collections.abc import Collection, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from radvqa.batch.runner import decode_images
from radvqa.errors import RadvqaError
from radvqa.imaging import PreprocessedImage
from radvqa.utils.atomic_files import write_atomically
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.data.identifiers import compute_sha256
from radvqa_training.data.records import DIAGNOSIS_TASK, ImageFile, Sample
from radvqa_training.experiments.design import Encoder, Scale
from radvqa_training.models.backbones import Backbone, create_backbone
from radvqa_training.progress import track_progress
from radvqa_training.trainer import distributed
from radvqa_training.trainer.prediction import get_batch_size, move_to_device


class FeatureStore:
    """Features by encoder and by the image's hash. Those that `save` wrote to `directory` are read back."""

    def __init__(self, scale: Scale, directory: Path) -> None:
        self._scale, self._directory = scale, directory
        self._features: dict[Encoder, dict[str, Tensor]] = {}
        self._backbones: dict[str, Backbone] = {}

    def get_features(self, encoder: Encoder, samples: Sequence[Sample]) -> Tensor:
        """Return float32 [samples, width] on the training device."""
        hashes = self.encode_samples([encoder], samples)
        features = self._load_features(encoder)
        return torch.stack([features[sha256] for sha256 in hashes]).to(distributed.get_device())

    def encode_samples(self, encoders: Collection[Encoder], samples: Sequence[Sample]) -> list[str]:
        """Compute the features that are missing, decoding each image once. Return the images' hashes."""
        hashes = [compute_sha256(sample.image) for sample in samples]
        pending: dict[str, ImageFile] = {
            sha256: sample.image
            for sha256, sample in zip(hashes, samples, strict=True)
            if any(sha256 not in self._load_features(encoder) for encoder in encoders)
        }
        if pending:
            images = decode_images(list(pending.values()), *{encoder.preprocessing for encoder in encoders})
            results = zip(track_progress(pending, "Encoding images"), images, strict=True)
            for batch in batched(results, get_batch_size(distributed.get_device())):
                for encoder in encoders:
                    self._encode_batch(encoder, batch)
        return hashes

    def save(self) -> None:
        for encoder, features in self._features.items():
            with write_atomically(self._get_path(encoder)) as temporary_path:
                save_file(features, temporary_path)

    @torch.no_grad()
    def _encode_batch(
        self, encoder: Encoder, batch: Sequence[tuple[str, PreprocessedImage | RadvqaError]]
    ) -> None:
        features, pixels = self._load_features(encoder), {}
        for sha256, image in batch:
            if isinstance(image, RadvqaError):
                raise image
            if sha256 not in features:
                pixels[sha256] = image.get_rgb_pixels(encoder.preprocessing)
        if not pixels:
            return
        backbone = self._load_backbone(encoder.backbone)
        with distributed.enable_mixed_precision():
            hidden = backbone.forward_stem(
                move_to_device(np.stack(list(pixels.values())), distributed.get_device())
            )
            for block in backbone.blocks:
                hidden = block(hidden)
        pooled = backbone.global_pool(hidden.float()).cpu()
        features |= {sha256: row.clone() for sha256, row in zip(pixels, pooled, strict=True)}

    def _load_features(self, encoder: Encoder) -> dict[str, Tensor]:
        if encoder not in self._features:
            path = self._get_path(encoder)
            self._features[encoder] = load_file(path) if path.exists() else {}
        return self._features[encoder]

    def _load_backbone(self, name: str) -> Backbone:
        if name not in self._backbones:
            weights = self._scale.weights / f"{name}.safetensors" if self._scale.weights else None
            settings = NetworkSettings(
                backbone=name, topics=(DIAGNOSIS_TASK,), pretrained=self._scale.pretrained, weights=weights
            )
            with torch.random.fork_rng():
                torch.manual_seed(0)  # Random weights must be the same in every process.
                backbone = create_backbone(settings, self._scale.size, load_pretrained=True)
            self._backbones[name] = backbone.to(distributed.get_device()).eval()
        return self._backbones[name]

    def _get_path(self, encoder: Encoder) -> Path:
        return self._directory / f"{encoder.name}.safetensors"
