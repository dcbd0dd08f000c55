"""What adaptation needs beyond the engine: rewards from the evaluator, and a gradient from PyTorch."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from flb_edge.adapt.evaluator import Evaluator, Examination
from flb_edge.adapt.torch_model import TorchModel
from flb_edge.engine.image_context import ImageContext
from flb_edge.engine.model import Model
from flb_edge.engine.norm_weights import NormWeights
from flb_edge.engine.projector import ImageChunk
from flb_edge.options import CaptionOptions


class Adapter:
    """Stays with a model, and gives each photo an episode of its own."""

    def __init__(self, model: Model, torch_model: TorchModel, evaluator: Evaluator) -> None:
        self.torch_model, self.evaluator = torch_model, evaluator
        self.norm_weights = NormWeights(model.llama, torch_model.norm_names)
        self.cache = model.cache
        self._threads = model.llama.n_threads

    def __call__(self, context: ImageContext, options: CaptionOptions) -> "Episode":
        return Episode(self, context, options.learning_rate)

    @contextmanager
    def on_the_models_threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


class Episode:
    def __init__(self, adapter: Adapter, context: ImageContext, learning_rate: float) -> None:
        self._adapter, self._context = adapter, context
        original = adapter.norm_weights.original
        self.norm_weights = {name: torch.tensor(v, requires_grad=True) for name, v in original.items()}
        self._optimizer = torch.optim.Adam(self.norm_weights.values(), learning_rate)

    def scores(self, captions: Sequence[str]) -> list[tuple[float, float]]:
        """Means over sentences. The lowest NHP is often in a sentence that all the beams share."""
        with self._adapter.on_the_models_threads():
            scores = self._examination.scores(captions)
        return [(fmean(s.sas for s in each), fmean(s.nhp for s in each)) for each in scores]

    def objective(self, question: str, answers: Sequence[Sequence[int]], rewards: Sequence[float]) -> Tensor:
        model = self._adapter.torch_model
        with closing(self._context.ask(question)) as branch:
            head = [
                torch.from_numpy(item.encode()) if isinstance(item, ImageChunk) else model.embed([item])
                for item in branch.prefix.head
            ]
            prompt = torch.cat([*head, model.embed(branch.tokens)])
        return (model.log_probabilities(prompt, answers, self.norm_weights) * torch.tensor(rewards)).mean()

    def reinforce(self, question: str, answers: Sequence[Sequence[int]], rewards: Sequence[float]) -> float:
        before = self._flat_weights()
        with self._adapter.on_the_models_threads(), torch.enable_grad():
            self._optimizer.zero_grad()
            (-self.objective(question, answers, rewards)).backward()
            self._optimizer.step()
        self._context.close()
        self._adapter.cache.clear()  # it came from the old weights, and other pictures would lend theirs
        self._adapter.norm_weights.write({k: v.detach().numpy() for k, v in self.norm_weights.items()})
        return float((self._flat_weights() - before).norm())

    def close(self) -> None:
        self._adapter.norm_weights.restore()
        self._context.close()

    @cached_property
    def _examination(self) -> Examination:
        return self._adapter.evaluator.examine(self._context.image)

    def _flat_weights(self) -> Tensor:
        return torch.cat(list(self.norm_weights.values())).detach()
