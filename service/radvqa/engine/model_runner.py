"""Runs one bundle's graphs on a batch: the indexed graph with retrieval, then the others where needed."""

from collections.abc import Sequence
from pathlib import Path

from radvqa.bundle.manifest import Manifest
from radvqa.bundle.storage import read_manifest
from radvqa.engine.cpu_backend import CpuBackend
from radvqa.engine.cuda_backend import CudaBackend
from radvqa.engine.cuda_runtime import build_cuda_error, require_cuda
from radvqa.engine.messages import DeviceChoice, ModelInput, ModelOutput, Tensors
from radvqa.engine.sessions import Backend
from radvqa.errors import RadvqaError, Unavailable
from radvqa.questions import Vocabulary
from radvqa.retrieval.case_index import CaseIndex
from radvqa.retrieval.graph import Retriever


class ModelRunner:
    """Safe to share between threads."""

    def __init__(self, manifest: Manifest, retriever: Retriever, backend: Backend) -> None:
        self.device = backend.device
        self.precision = backend.precision
        self.max_batch_size = backend.max_batch_size
        self._indexed_graph = manifest.retrieval.graph
        self._other_graphs = [name for name in manifest.graphs if name != self._indexed_graph]
        self._retriever = retriever
        self.backend = backend

    def warm_up(self) -> None:
        self.backend.warm_up()

    def run(self, inputs: Sequence[ModelInput], use_all_cores: bool = False) -> list[ModelOutput]:
        """Return one output for each of at most `max_batch_size` inputs."""
        name = self._indexed_graph
        images = [model_input.pixels[name] for model_input in inputs]
        tensors, retrieval_tensors = self.backend.run_with_retrieval(
            images, _merge_output_names(inputs, name), use_all_cores
        )
        retrieval = self._retriever.complete_outputs(retrieval_tensors, tensors)
        outputs = [
            ModelOutput(
                {name: _select_row(tensors, row, model_input.graphs[name].output_names)},
                retrieval.detector_logits[row],
                retrieval.neighbor_indices[row],
                retrieval.neighbor_similarities[row],
                retrieval.label_similarities[row],
            )
            for row, model_input in enumerate(inputs)
        ]
        for name in self._other_graphs:
            self._run_other_graph(name, inputs, outputs, use_all_cores)
        return outputs

    def _run_other_graph(
        self, name: str, inputs: Sequence[ModelInput], outputs: Sequence[ModelOutput], use_all_cores: bool
    ) -> None:
        """Add a graph's tensors to the outputs of those inputs that request it and are in its domains."""
        selected = [
            (model_input, output)
            for model_input, output in zip(inputs, outputs, strict=True)
            if name in model_input.graphs
            and output.detector_logits[0] >= 0
            and any(output.detector_logits[index] >= 0 for index in model_input.graphs[name].detector_indices)
        ]
        if selected:
            images = [model_input.pixels[name] for model_input, _ in selected]
            tensors = self.backend.run_graph(name, images, _merge_output_names(inputs, name), use_all_cores)
            for row, (model_input, output) in enumerate(selected):
                output.tensors[name] = _select_row(tensors, row, model_input.graphs[name].output_names)


def load_model_runner(bundle_directory: Path, device: DeviceChoice) -> tuple[ModelRunner, str | None]:
    """Return a verified bundle's runner and, if the choice `auto` did not take CUDA, the reason."""
    manifest, case_index = read_manifest(bundle_directory), CaseIndex.load(bundle_directory)
    labels = Vocabulary.load(bundle_directory).labels
    retriever = Retriever(manifest, labels, case_index.cases, case_index.index)
    device_note = None
    if device != "cpu":
        try:
            return ModelRunner(
                manifest, retriever, _load_cuda_backend(bundle_directory, manifest, retriever)
            ), None
        except Unavailable as error:
            if device == "cuda":
                raise
            device_note = error.detail
    return ModelRunner(manifest, retriever, CpuBackend(bundle_directory, manifest, retriever)), device_note


def _load_cuda_backend(bundle_directory: Path, manifest: Manifest, retriever: Retriever) -> CudaBackend:
    require_cuda()
    try:
        return CudaBackend(bundle_directory, manifest, retriever)
    except RadvqaError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise build_cuda_error(str(error).strip().partition("\n")[0]) from error


def _merge_output_names(inputs: Sequence[ModelInput], graph_name: str) -> frozenset[str]:
    requests = (model_input.graphs.get(graph_name) for model_input in inputs)
    return frozenset[str]().union(*(request.output_names for request in requests if request))


def _select_row(tensors: Tensors, row: int, names: frozenset[str]) -> Tensors:
    return {name: values[row] for name, values in tensors.items() if name in names}
