"""The vision encoder and projector: from a picture to embeddings in the model's cache."""

import ctypes
import hashlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import Llama, mtmd_cpp
from numpy.typing import NDArray
from PIL import Image

from flb_edge.engine import clip, native, tiles
from flb_edge.engine.headroom import require_headroom
from flb_edge.engine.projector_file import read_projector
from flb_edge.engine.video_layout import TAKES_FRAMES, lay_out_clip
from flb_edge.engine.vocabulary import Vocabulary
from flb_edge.errors import EngineError, FLBError
from flb_edge.media.video import Clip
from flb_edge.options import Detail

Embedding = NDArray[np.float32]
# (a digest of the pixels, how to encode them) -> their embedding
Remember = Callable[[str, Callable[[], Embedding]], Embedding]
Distort = Callable[[NDArray[np.float32]], NDArray[np.float32]]  # acts on normalised pixels

_SIDE_PER_TILE = 512  # for families that mtmd tiles or scales by itself


class Projector:
    def __init__(self, path: Path, llama: Llama, *, use_gpu: bool) -> None:
        metadata = read_projector(path)
        kind = metadata.get("clip.projector_type") or metadata.get("clip.vision.projector_type", "mlp")
        self.kind: str = kind
        self.remember: Remember = lambda digest, encode: encode()
        self._side: int = metadata.get("clip.vision.image_size", _SIDE_PER_TILE)
        self._layout = tiles.choose_layout(self.kind, metadata)
        self._mean, self._deviation = (
            np.array(metadata.get(f"clip.vision.image_{key}", 0.5), dtype=np.float32)
            for key in ("mean", "std")
        )
        self._width = llama_cpp.llama_model_n_embd_inp(llama.model)
        self._vocabulary = Vocabulary(llama)

        params = mtmd_cpp.mtmd_context_params_default()
        params.use_gpu = use_gpu
        params.n_threads = llama.n_threads_batch
        params.print_timings = params.warmup = False
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO
        if self.kind == "idefics3":  # one tile's worth, so that mtmd does not cut up our tiles again
            merged = metadata["clip.vision.patch_size"] * metadata["clip.vision.projector.scale_factor"]
            params.image_max_tokens = (self._side // merged) ** 2
        native.capture_projector_log()
        is_llava = metadata.get("general.description") == clip.DESCRIPTION
        with (
            native.attempt(f"load the projector {path} for this model"),
            clip.corrected(path, params) if is_llava else nullcontext(path) as file,
        ):
            self._context = mtmd_cpp.mtmd_init_from_file(str(file).encode(), llama.model, params)
            native.check(self._context is None)

    @property
    def context(self) -> mtmd_cpp.mtmd_context_p:
        if self._context is None:
            raise FLBError("the model is closed")
        return mtmd_cpp.mtmd_context_p(self._context)

    def close(self) -> None:
        if self._context is not None:
            mtmd_cpp.mtmd_free(self._context)
            self._context = None

    def prepare(self, image: Image.Image | Clip, detail: Detail, distort: Distort | None = None) -> "Picture":
        """Lay out an RGB image or a clip. The encoder runs later, so too long a prompt costs nothing."""
        if isinstance(image, Clip):
            if self._layout and self.kind in TAKES_FRAMES and len(image.frames) > 1:
                return self._picture(lay_out_clip(image, self._layout), distort)
            image = image.typical
        if self._layout is None:
            side = max(self._side, _SIDE_PER_TILE * tiles.TILES_ACROSS[detail])
            image = image.copy()
            image.thumbnail((side, side), Image.Resampling.LANCZOS)
            return Picture(list(self._cut_by_mtmd(self._distorted(image, distort))))
        return self._picture(self._layout(image, detail), distort)

    def _picture(self, laid_out: tiles.Parts, distort: Distort | None) -> "Picture":
        parts: list[str | int | ImageChunk] = []
        for part in laid_out:
            if isinstance(part, str):
                parts += self._vocabulary.split_markup(part)
            else:  # mtmd may make a tile and an overview of it, which are the same here
                with self._tokenized(self._distorted(part, distort)) as (digest, chunks):
                    last = max(index for index, chunk in enumerate(chunks) if _text_of(chunk) is None)
                    parts.append(ImageChunk(self, chunks[last], f"{digest}-{last}"))
        return Picture(parts)

    def encode(self, chunk: mtmd_cpp.mtmd_input_chunk_p) -> Embedding:
        require_headroom()
        with native.attempt("encode the image"):
            native.check(mtmd_cpp.mtmd_encode_chunk(self.context, chunk))
        shape = (mtmd_cpp.mtmd_input_chunk_get_n_tokens(chunk), self._width)
        return np.array(np.ctypeslib.as_array(mtmd_cpp.mtmd_get_output_embd(self.context), shape))

    def _distorted(self, image: Image.Image, distort: Distort | None) -> Image.Image:
        if distort is None:
            return image
        normalised = ((np.asarray(image) / 255 - self._mean) / self._deviation).astype(np.float32)
        pixels = 255 * (distort(normalised) * self._deviation + self._mean)
        return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))  # mtmd takes only 8 bits

    def _cut_by_mtmd(self, image: Image.Image) -> Iterator["int | ImageChunk"]:
        with self._tokenized(image) as (digest, chunks):
            for index, chunk in enumerate(chunks):
                tokens = _text_of(chunk)
                yield from [ImageChunk(self, chunk, f"{digest}-{index}")] if tokens is None else tokens

    @contextmanager
    def _tokenized(self, image: Image.Image) -> Iterator[tuple[str, list[Any]]]:
        """A digest of the pixels, and mtmd's chunks."""
        require_headroom()
        pixels = image.tobytes()
        digest = hashlib.sha256(repr(image.size).encode() + pixels).hexdigest()
        marker = mtmd_cpp.mtmd_default_marker()
        text = ctypes.pointer(mtmd_cpp.mtmd_input_text(marker, len(marker), False, True))
        bitmap = mtmd_cpp.mtmd_bitmap_init(
            *image.size, (ctypes.c_uint8 * len(pixels)).from_buffer_copy(pixels)
        )
        chunks = mtmd_cpp.mtmd_input_chunks_init()
        assert bitmap is not None and chunks is not None
        try:
            with native.attempt("prepare the image"):
                bitmaps = (mtmd_cpp.mtmd_bitmap_p_ctypes * 1)(bitmap)
                native.check(mtmd_cpp.mtmd_tokenize(self.context, chunks, text, bitmaps, 1))
            count = mtmd_cpp.mtmd_input_chunks_size(chunks)
            yield digest, [mtmd_cpp.mtmd_input_chunks_get(chunks, index) for index in range(count)]
        finally:
            mtmd_cpp.mtmd_input_chunks_free(chunks)
            mtmd_cpp.mtmd_bitmap_free(bitmap)


def _text_of(chunk: mtmd_cpp.mtmd_input_chunk_p) -> list[int] | None:
    if mtmd_cpp.mtmd_input_chunk_get_type(chunk) != mtmd_cpp.MTMD_INPUT_CHUNK_TYPE_TEXT:
        return None
    count = ctypes.c_size_t()
    tokens = mtmd_cpp.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
    return list(tokens[: count.value]) if tokens else []


class ImageChunk:
    """One pass of the encoder, made when it is first needed."""

    def __init__(self, projector: Projector, chunk: mtmd_cpp.mtmd_input_chunk_p, digest: str) -> None:
        copy = mtmd_cpp.mtmd_input_chunk_copy(chunk)
        assert copy is not None
        weakref.finalize(self, mtmd_cpp.mtmd_input_chunk_free, copy).atexit = False  # a thread may use it
        self._projector, self._chunk, self._digest = projector, copy, digest
        self._embedding: Embedding | None = None
        # With M-RoPE a picture fills more cells of the cache than it takes positions.
        self.cells: int = mtmd_cpp.mtmd_input_chunk_get_n_tokens(copy)
        self.positions: int = mtmd_cpp.mtmd_input_chunk_get_n_pos(copy)
        self.needs_one_batch: bool = mtmd_cpp.mtmd_decode_use_non_causal(projector.context, copy)

    def encode(self) -> Embedding:
        if self._embedding is None:
            self._embedding = self._projector.remember(
                self._digest, partial(self._projector.encode, self._chunk)
            )
        return self._embedding

    def feed(self, context: llama_cpp.llama_context_p, sequence: int, position: int) -> None:
        batch = llama_cpp.llama_n_ubatch(context)
        if self.needs_one_batch and self.cells > batch:  # llama.cpp would abort
            raise EngineError(f"this model needs n_batch and n_ubatch of {self.cells} or more for the image")
        values = np.ctypeslib.as_ctypes(self.encode().ravel())
        end = ctypes.pointer(llama_cpp.llama_pos())
        no_callback = mtmd_cpp.mtmd_helper_post_decode_callback(), ctypes.c_void_p()
        arguments = self._projector.context, context, self._chunk, values, position, sequence, batch, end
        with native.attempt("read the image"):
            native.check(mtmd_cpp.mtmd_helper_decode_image_chunk(*arguments, *no_callback))


class Picture:
    """An image as the model reads it: chunks, with the text and tokens that frame them."""

    def __init__(self, parts: list[str | int | ImageChunk]) -> None:
        self.parts = parts
