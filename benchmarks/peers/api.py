"""A pipeline as a LitServe API. Only its workers import torch, which keeps its other processes small."""

from pathlib import Path
from typing import Any

from fastapi import Request
from litserve import LitAPI
from PIL import Image

BATCH_WAIT_S = 0.002


class PeerApi(LitAPI):  # type: ignore[misc]
    def __init__(self, peer: str, bundle_directory: Path, thread_count: int, batch_size: int) -> None:
        wait_s = BATCH_WAIT_S if batch_size > 1 else 0
        super().__init__(max_batch_size=batch_size, batch_timeout=wait_s, api_path="/v1/answer")
        self._peer, self._bundle_directory, self._thread_count = peer, bundle_directory, thread_count

    def setup(self, device: str) -> None:
        import torch

        from benchmarks.peers.paper import PaperPipeline
        from benchmarks.peers.starter import StarterPipeline

        torch.set_num_threads(self._thread_count)
        torch.manual_seed(0)
        self._placement = (torch.device(device), torch.float32 if device == "cpu" else torch.float16)
        pipeline = PaperPipeline() if self._peer == "paper" else StarterPipeline(self._bundle_directory)
        self._pipeline = pipeline.eval().to(*self._placement)

    def decode_request(self, request: Request) -> tuple[Any, str]:
        # Given this annotation, LitServe passes the parsed form.
        return self._pipeline.preprocess_image(Image.open(request["image"].file).convert("RGB")), request[
            "question"
        ]

    def predict(self, inputs: Any) -> list[Any] | Any:
        import torch

        is_batch = isinstance(inputs, list)
        images, questions = zip(*(inputs if is_batch else [inputs]), strict=True)
        with torch.inference_mode():
            answers: list[Any] = self._pipeline(torch.stack(images).to(*self._placement), list(questions))
        return answers if is_batch else answers[0]
