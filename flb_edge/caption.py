"""The result of captioning one image."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length", "repetition"]


@dataclass(frozen=True)
class Caption:
    text: str
    finish_reason: FinishReason
    model: str
    method: str
    device: str  # "cpu", or the back end's name for the GPU, such as "cuda0"
    tokens: int  # generated, including any that were trimmed away
    seconds: float  # from reading the image to the last token

    def __str__(self) -> str:
        return self.text
