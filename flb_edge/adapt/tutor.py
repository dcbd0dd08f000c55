"""What adaptation needs beyond the engine: rewards from the evaluator, and a gradient from the twin."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from flb_edge.adapt.evaluator import Evaluator, Examination
from flb_edge.adapt.twin import Twin
from flb_edge.engine.gains import Gains
from flb_edge.engine.model import Model
from flb_edge.engine.projector import Patch
from flb_edge.engine.scene import Scene
from flb_edge.options import CaptionOptions


class Tutor:
    """Stays with a model, and gives each photo a lesson of its own."""

    def __init__(self, model: Model, twin: Twin, evaluator: Evaluator) -> None:
        self.twin, self.evaluator = twin, evaluator
        self.gains = Gains(model.llama, twin.gain_names)
        self._threads = model.llama.n_threads

    def __call__(self, scene: Scene, options: CaptionOptions) -> "Lesson":
        return Lesson(self, scene, options.learning_rate)

    @contextmanager
    def on_the_models_threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


class Lesson:
    def __init__(self, tutor: Tutor, scene: Scene, learning_rate: float) -> None:
        self._tutor, self._scene = tutor, scene
        self.gains = {name: torch.tensor(v, requires_grad=True) for name, v in tutor.gains.original.items()}
        self._optimizer = torch.optim.Adam(self.gains.values(), learning_rate)

    def scores(self, captions: Sequence[str]) -> list[tuple[float, float]]:
        """Means over sentences. The lowest NHP is often in a sentence that all the beams share."""
        with self._tutor.on_the_models_threads():
            scores = self._examination.scores(captions)
        return [(fmean(s.sas for s in each), fmean(s.nhp for s in each)) for each in scores]

    def objective(self, question: str, answers: Sequence[Sequence[int]], rewards: Sequence[float]) -> Tensor:
        twin = self._tutor.twin
        with closing(self._scene.ask(question)) as branch:
            head = [
                torch.from_numpy(item.embedding) if isinstance(item, Patch) else twin.embed([item])
                for item in branch.stem.head
            ]
            prompt = torch.cat([*head, twin.embed(branch.tokens)])
        return (twin.log_probabilities(prompt, answers, self.gains) * torch.tensor(rewards)).mean()

    def reinforce(self, question: str, answers: Sequence[Sequence[int]], rewards: Sequence[float]) -> float:
        before = self._flat_gains()
        with self._tutor.on_the_models_threads(), torch.enable_grad():
            self._optimizer.zero_grad()
            (-self.objective(question, answers, rewards)).backward()
            self._optimizer.step()
        self._scene.close()  # what the cache holds came from the old gains
        self._tutor.gains.write({name: gain.detach().numpy() for name, gain in self.gains.items()})
        return float((self._flat_gains() - before).norm())

    def close(self) -> None:
        self._tutor.gains.restore()
        self._scene.close()

    @cached_property
    def _examination(self) -> Examination:
        return self._tutor.evaluator.examine(self._scene.image)

    def _flat_gains(self) -> Tensor:
        return torch.cat(list(self.gains.values())).detach()
