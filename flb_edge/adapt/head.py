"""The trained part: one query, refined by cross-attention over image and text, and a classifier."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from flb_edge.adapt.encoders import Features
from flb_edge.errors import FLBError
from flb_edge.store.atomic import write_atomically

FORMAT = 1
# The paper's evaluator, its two simpler variants, and a control that never sees the image.
Variant = Literal["triplet", "query", "stacked", "text-only"]
_WIDTH, _STAGES = 96, 2
_ALIGNMENT_SCALE = 30.0  # cosines of true and false captions differ by hundredths


@dataclass(frozen=True)
class Design:
    encoder: str
    widths: Sequence[int]  # of the pooled features, the image's tokens and the text's
    variant: Variant = "triplet"
    trained_on: str = ""


class Head(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        pooled, image, text = design.widths
        self.image, self.text, self.both = (_projection(width) for width in (image, text, pooled))
        self.stacked = _projection(2 * pooled) if design.variant == "stacked" else None
        self.query = nn.Parameter(torch.randn(_WIDTH) * 0.02)
        self.stages = nn.ModuleList(_AttentionBlock() for _ in range(_STAGES))
        self.anchor = nn.Linear(pooled, _WIDTH, bias=False)  # the image in the query's space
        self.classifier = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, 1)
        )
        self.alignment = nn.Parameter(torch.ones(()))

    def forward(self, images: Sequence[Features], texts: Sequence[Features]) -> tuple[Tensor, Tensor]:
        """For each pair, the logit that the text is true, and the cosine of the final query to the image."""
        image, text = (torch.stack([each.pooled for each in side]) for side in (images, texts))
        patches = torch.stack([each.tokens for each in images]).float()
        if self.design.variant == "text-only":
            image, patches = torch.zeros_like(image), torch.zeros_like(patches[:, :1])
        if self.stacked:
            query = self.stacked(torch.cat([image, text], dim=1))
        else:
            words = pad_sequence([each.tokens for each in texts], batch_first=True).float()
            keys = torch.cat([self.both(image * text)[:, None], self.image(patches), self.text(words)], dim=1)
            ends = torch.tensor([1 + patches.shape[1] + len(each.tokens) for each in texts])
            is_padding = torch.arange(keys.shape[1]) >= ends[:, None]
            query = self.query.expand(len(keys), -1)
            for stage in self.stages:
                query = stage(query, keys, is_padding)
        # Not in the paper, which has 27,000 photos. A thousand cannot teach what the encoders already know.
        prior = self.alignment * _ALIGNMENT_SCALE * (image * text).sum(dim=1)
        return self.classifier(query)[:, 0] + prior, torch.cosine_similarity(query, self.anchor(image))

    def save(self, path: Path) -> None:
        metadata = {"flb-edge": json.dumps({"format": FORMAT, **asdict(self.design)})}
        write_atomically(path, safetensors.torch.save(self.state_dict(), metadata))

    @classmethod
    def load(cls, path: Path) -> "Head":
        try:
            with safetensors.safe_open(path, "pt") as file:
                fields = json.loads(file.metadata()["flb-edge"])
            if fields.pop("format") > FORMAT:
                raise FLBError(f"{path} was trained by a newer flb-edge; upgrade to use it")
            head = cls(Design(**fields))
            head.load_state_dict(safetensors.torch.load_file(path))
        except (OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
            raise FLBError(f"{path} is missing, or is not an evaluator from `flb-edge train`") from error
        return head.eval()


class _AttentionBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(_WIDTH, 4, dropout=0.1, batch_first=True)
        self.norm = nn.LayerNorm(_WIDTH)
        self.mix = nn.Sequential(nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH))

    def forward(self, query: Tensor, keys: Tensor, is_padding: Tensor) -> Tensor:
        found, _ = self.attention(query[:, None], keys, keys, key_padding_mask=is_padding, need_weights=False)
        query = self.norm(query + found[:, 0])
        refined: Tensor = query + self.mix(query)
        return refined


def _projection(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width, eps=1e-12, elementwise_affine=False), nn.Linear(width, _WIDTH), nn.Dropout(0.2)
    )
