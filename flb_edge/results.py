"""The result of captioning one image."""

from dataclasses import asdict, dataclass
from typing import Literal

FinishReason = Literal["stop", "length", "repetition"]


@dataclass(frozen=True)
class CheckedObject:
    name: str
    confidence: float  # the estimated chance that it is really there


@dataclass(frozen=True)
class Dropped:
    """A sentence, or part of one, that was drafted and then left out."""

    text: str
    reason: str
    object: CheckedObject | None = None  # the one that failed the check

    @property
    def why(self) -> str:
        return (
            f"{self.reason}: {self.object.name}, {self.object.confidence:.2f}" if self.object else self.reason
        )


@dataclass(frozen=True)
class Piece:
    """A stretch of a caption."""

    text: str
    instead_of: str | None = None  # the model's own favourite, where another token was chosen


@dataclass(frozen=True)
class Step:
    """One step of adaptation: the means over its beams, and how far it moved the norm weights."""

    reward: float  # before centring
    sas: float
    nhp: float
    update: float  # the Euclidean length of the change


@dataclass(frozen=True)
class Caption:
    text: str
    finish_reason: FinishReason
    model: str
    method: str  # the one that was used, which is flb where grounded cannot apply
    device: str  # "cpu", or the back end's name for the GPU, such as "cuda0"
    tokens: int  # generated, including any that were trimmed away
    seconds: float  # from reading the image to the last token
    objects: tuple[CheckedObject, ...] = ()  # those that the text names, if it was checked
    dropped: tuple[Dropped, ...] = ()
    steps: tuple[Step, ...] = ()
    checked: bool = False  # whether the things that the text names were put to the picture

    def as_json(self) -> dict[str, object]:
        details = asdict(self) | {"seconds": round(self.seconds, 3)}
        return {"caption": details.pop("text"), **details}

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Reply(Caption):
    prompt_tokens: int = 0  # the whole conversation before it, with its images
