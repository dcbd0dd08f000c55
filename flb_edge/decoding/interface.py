"""The small interface between a decoding method and whatever runs the model.

A method is a generator. It extends, forks and rewinds branches of the conversation, and yields a request
whenever it needs the model. So one method serves a single caption and a batch alike: the engine's loop
answers the requests of all running methods with one forward pass.
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from flb_edge.options import CaptionOptions

Logits = NDArray[np.float32]
Result = TypeVar("Result")


class Vocabulary(Hashable, Protocol):
    @property
    def end_tokens(self) -> list[int]: ...

    @property
    def size(self) -> int: ...

    def is_end(self, token: int) -> bool: ...

    def encode(self, text: str) -> list[int]: ...

    def encode_after(self, text: str) -> list[int]:
        """The tokens of `text` when it goes on from earlier text."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def piece(self, token: int) -> bytes:
        """What a token spells, which for a control token is nothing."""


class Branch(Protocol):
    """One token sequence in the model's cache. Changes cost nothing until a request names the branch."""

    @property
    def room(self) -> int:
        """How many more tokens fit in the model's context."""

    def extend(self, tokens: Sequence[int]) -> None: ...

    def fork(self) -> "Branch": ...

    def rewind(self, count: int) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class View:
    """How the picture is put to the model."""

    blind: bool = False  # not at all
    noise: tuple[int, int] | None = None  # diffusion step and seed
    preface: str | None = None  # an instruction that comes before it


AS_IT_IS = View()
History = Sequence[tuple[str, str]]  # earlier questions and their answers


class Episode(Protocol):
    """Changes the model for one picture."""

    def scores(self, captions: Sequence[str]) -> list[tuple[float, float]]:
        """Each caption's SAS and NHP."""

    def reinforce(self, question: str, answers: Sequence[Sequence[int]], rewards: Sequence[float]) -> float:
        """One policy-gradient update, which closes the picture's branches. Returns its size."""

    def close(self) -> None:
        """Put the model back as it was."""


class ImageContext(Protocol):
    """A picture that the model has already looked at."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def flat_color(self) -> tuple[int, int, int] | None:
        """The picture's one colour, if it shows nothing else."""

    @property
    def answers(self) -> dict[str, float | None]:
        """What the model has already said about things in this picture."""

    def ask(self, question: str, view: View = AS_IT_IS, history: History = ()) -> Branch:
        """A branch on which the model is about to answer."""

    def close(self) -> None:
        """Take the picture out of the cache. Another question brings it back."""

    def episode(self, options: CaptionOptions) -> Episode:
        """No other method may run on the model until it is closed."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """One stream of random draws. Temperature 0 takes the likeliest token."""

    temperature: float = 0.0
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)  # such as top_k; without any, the plain softmax


@dataclass(frozen=True)
class Draw:
    """Asks for the next token, drawn from what `adjust` makes of the branches' logits."""

    branches: Sequence[Branch]
    adjust: Callable[[Sequence[Logits]], Logits]
    sampling: Sampling


@dataclass(frozen=True)
class Read:
    """Asks for the next-token logits of each branch."""

    branches: Sequence[Branch]


@dataclass(frozen=True)
class Together:
    """Asks for several things in one forward pass. The answer is a list."""

    requests: Sequence["Draw | Read | Together"]

    @property
    def branches(self) -> list[Branch]:
        return [branch for request in self.requests for branch in request.branches]


@dataclass(frozen=True)
class Say:
    """Hands over text that will not be taken back."""

    text: str


Request = Draw | Read | Together
Program = Generator[Request | Say, Any, Result]

# (the tokens written so far, each branch's logits) -> the logits to draw from
Rule = Callable[[Sequence[int], Sequence[Logits]], Logits]


def together(programs: Sequence[Program[Result]]) -> Program[list[Result]]:
    """Runs programs that say nothing side by side, so that they share their forward passes."""
    results: dict[int, Result] = {}
    answers: dict[int, object] = dict.fromkeys(range(len(programs)))
    while answers:
        requests: dict[int, Request] = {}
        for index, answer in answers.items():
            try:
                request = programs[index].send(answer)
                assert not isinstance(request, Say)
                requests[index] = request
            except StopIteration as end:
                results[index] = end.value
        answers = (
            dict(zip(requests, (yield Together(list(requests.values()))), strict=True)) if requests else {}
        )
    return [results[index] for index in range(len(programs))]
