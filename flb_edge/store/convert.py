"""Converts SmolVLM's published weights to a quantized GGUF pair, one tensor at a time."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from flb_edge.errors import FLBError
from flb_edge.store.progress import Progress, no_progress

_SETTINGS = ("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json")
SOURCE_FILES = (*_SETTINGS, "model.safetensors")

# transformers' defaults, which SmolVLM2's configuration leaves out.
_VISION_DEFAULTS = {"intermediate_size": 3072, "num_hidden_layers": 12, "layer_norm_eps": 1e-6}
_TEXT_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_VISION_LAYER = {
    "layer_norm1": "ln1",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.out_proj": "attn_out",
    "layer_norm2": "ln2",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}


@dataclass(frozen=True)
class _Tensor:
    name: str
    source: LocalTensor
    rotary_heads: int = 0

    def stored_as(self, matrices: TensorType) -> TensorType:
        # llama.cpp adds position embeddings rather than multiplying by them, and wants those exact.
        is_matrix = len(self.source.shape) == 2 and "position" not in self.name
        return matrices if is_matrix else TensorType.F32

    def values(self) -> NDArray[np.float32]:
        raw = gguf.dequantize(np.asarray(self.source.mmap_bytes()), TensorType[self.source.dtype])
        values: NDArray[np.float32] = raw.reshape(self.source.shape)
        if self.rotary_heads:
            # transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours.
            halves = values.reshape(self.rotary_heads, 2, -1, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        return values


def convert_smolvlm(
    source: Path,
    model: Path,
    projector: Path,
    *,
    matrices: TensorType = TensorType.Q8_0,
    progress: Progress = no_progress,
) -> None:
    """Read SOURCE_FILES from `source`, and write the text `model` and its `projector`."""
    try:
        config, preprocessor, tokenizer, tokenizer_config = (
            json.loads((source / name).read_bytes()) for name in _SETTINGS
        )
        config["vision_config"] = _VISION_DEFAULTS | config["vision_config"]
        weights = SafetensorsLocal(source / SOURCE_FILES[-1]).tensors

        writer = gguf.GGUFWriter(model, "llama")
        _describe_text_model(writer, config["text_config"])
        _describe_tokenizer(writer, tokenizer, tokenizer_config, config["text_config"]["vocab_size"])
        tensors = list(_text_tensors(weights, config["text_config"]))
        _write(writer, tensors, matrices, "quantizing the model", progress)

        writer = gguf.GGUFWriter(projector, "clip")
        _describe_projector(writer, config, preprocessor)
        tensors = list(_vision_tensors(weights, config["vision_config"]))
        _write(writer, tensors, matrices, "quantizing the projector", progress)
    except (KeyError, ValueError) as error:
        raise FLBError(f"the published weights are not laid out as expected: {error}") from error


def _write(
    writer: gguf.GGUFWriter, tensors: list[_Tensor], matrices: TensorType, stage: str, progress: Progress
) -> None:
    sizes = []
    for tensor in tensors:
        kind, shape = tensor.stored_as(matrices), tensor.source.shape
        sizes.append(math.prod(gguf.quant_shape_to_byte_shape(shape, kind)))
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), sizes[-1], kind)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for count, tensor in enumerate(tensors, start=1):
            writer.write_tensor_data(gguf.quantize(tensor.values(), tensor.stored_as(matrices)))
            progress(stage, sum(sizes[:count]), sum(sizes))
    finally:
        writer.close()


def _text_tensors(weights: dict[str, LocalTensor], config: dict[str, Any]) -> Iterator[_Tensor]:
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    yield _Tensor("token_embd.weight", weights["model.text_model.embed_tokens.weight"])
    for layer in range(config["num_hidden_layers"]):
        for theirs, ours in _TEXT_LAYER.items():
            source = weights[f"model.text_model.layers.{layer}.{theirs}.weight"]
            yield _Tensor(f"blk.{layer}.{ours}.weight", source, heads.get(ours, 0))
    yield _Tensor("output_norm.weight", weights["model.text_model.norm.weight"])
    yield _Tensor("output.weight", weights["lm_head.weight"])


def _vision_tensors(weights: dict[str, LocalTensor], config: dict[str, Any]) -> Iterator[_Tensor]:
    modules = {"embeddings.patch_embedding": "patch_embd", "post_layernorm": "post_ln"}
    for layer in range(config["num_hidden_layers"]):
        modules |= {f"encoder.layers.{layer}.{a}": f"blk.{layer}.{b}" for a, b in _VISION_LAYER.items()}
    for theirs, ours in modules.items():
        for part in ("weight", "bias"):
            yield _Tensor(f"v.{ours}.{part}", weights[f"model.vision_model.{theirs}.{part}"])
    yield _Tensor(
        "v.position_embd.weight", weights["model.vision_model.embeddings.position_embedding.weight"]
    )
    yield _Tensor("mm.model.fc.weight", weights["model.connector.modality_projection.proj.weight"])


def _describe_text_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any], size: int
) -> None:
    entries = {id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = (added["content"], kind)
    texts, kinds = zip(
        *(entries.get(i, (f"[PAD{i}]", gguf.TokenType.UNUSED)) for i in range(size)), strict=True
    )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(texts.index(config["bos_token"]))
    writer.add_eos_token_id(texts.index("<end_of_utterance>"))
    writer.add_pad_token_id(texts.index(config["pad_token"]))
    writer.add_add_bos_token(False)  # the template writes it
    writer.add_chat_template(config["chat_template"])


def _describe_projector(
    writer: gguf.GGUFWriter, config: dict[str, Any], preprocessor: dict[str, Any]
) -> None:
    vision = config["vision_config"]
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "idefics3")
    writer.add_bool("clip.use_gelu", True)
    counts = {
        "image_size": vision["image_size"],
        "patch_size": vision["patch_size"],
        "embedding_length": vision["hidden_size"],
        "feed_forward_length": vision["intermediate_size"],
        "block_count": vision["num_hidden_layers"],
        "projection_dim": config["text_config"]["hidden_size"],
        "attention.head_count": vision["num_attention_heads"],
        "projector.scale_factor": config["scale_factor"],
        "preproc_image_size": preprocessor["size"]["longest_edge"],
    }
    for key, count in counts.items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", vision["layer_norm_eps"])
    writer.add_array("clip.vision.image_mean", preprocessor["image_mean"])
    writer.add_array("clip.vision.image_std", preprocessor["image_std"])
