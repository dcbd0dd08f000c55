"""A LLaVA-1.5 of a few hundred kilobytes with random weights. It babbles, but on the real engine."""

import gguf
import numpy as np

WORDS = "a the dog cat red big sits runs near on grass table person yes no".split()  # noqa: SIM905
SYLLABLES = ["▁", "US", "ER", "USER", "▁USER", ":", ".", "{", "}", '"']
IMAGE_TOKENS = 16


def write_pair(folder, *, width=64, chat_template=None, seed=0, recurrent=False, description=None):
    """A recurrent model is an LFM2, with a convolution in place of its first layer's attention."""
    folder.mkdir(parents=True, exist_ok=True)
    model, projector = folder / "tiny.gguf", folder / "mmproj-tiny.gguf"
    random = np.random.default_rng(seed)
    _write_model(model, width, chat_template, random, recurrent)
    _write_projector(projector, width, random, description)
    return model, projector


def _matrix(random, *shape, gain=1.0):
    return (gain * random.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)


def finish(writer, tensors):
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_model(path, width, chat_template, random, recurrent):
    kinds = gguf.TokenType
    spoken = [f"▁{word}" for word in WORDS] + ["."]
    vocabulary = {"<unk>": kinds.UNKNOWN} | dict.fromkeys(["<s>", "</s>", "<|turn|>"], kinds.CONTROL)
    vocabulary |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    vocabulary |= dict.fromkeys(SYLLABLES + spoken, kinds.NORMAL)

    writer = gguf.GGUFWriter(path, "lfm2" if recurrent else "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_block_count(2)
    writer.add_feed_forward_length(128)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(vocabulary))
    writer.add_token_types(list(vocabulary.values()))
    writer.add_token_scores([0.0] * len(vocabulary))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    if chat_template:
        writer.add_chat_template(chat_template)

    gains = np.array([[4.0 if token in spoken else 0.01] for token in vocabulary])
    tensors = {
        "token_embd.weight": _matrix(random, len(vocabulary), width, gain=4),
        "output_norm.weight": np.ones(width),
        "output.weight": gains * _matrix(random, len(vocabulary), width),
    }
    for layer in range(2):
        block = {name: _matrix(random, width, width, gain=1.5) for name in ("attn_q", "attn_k", "attn_v")}
        block |= {"attn_norm": np.ones(width), "ffn_norm": np.ones(width)}
        block |= {"attn_output": _matrix(random, width, width), "ffn_down": _matrix(random, width, 128)}
        block |= {"ffn_gate": _matrix(random, 128, width), "ffn_up": _matrix(random, 128, width)}
        tensors |= {f"blk.{layer}.{name}.weight": values for name, values in block.items()}
    if recurrent:
        writer.add_head_count_kv([0, 2])
        writer.add_shortconv_l_cache(3)
        tensors["token_embd_norm.weight"] = tensors.pop("output_norm.weight")
        for name in ("q", "k", "v", "output"):
            del tensors[f"blk.0.attn_{name}.weight"]
        shapes = {"conv": (width, 3), "in_proj": (3 * width, width), "out_proj": (width, width)}
        tensors |= {f"blk.0.shortconv.{name}.weight": _matrix(random, *s) for name, s in shapes.items()}
        tensors |= {f"blk.1.attn_{name}_norm.weight": np.ones(width // 2) for name in "qk"}
    finish(writer, tensors)


def _write_projector(path, text_width, random, description, width=32):
    writer = gguf.GGUFWriter(path, "clip")
    if description:
        writer.add_description(description)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.has_llava_projector", True)
    writer.add_string("clip.projector_type", "mlp")
    counts = {"image_size": 56, "patch_size": 14, "embedding_length": width, "feed_forward_length": 64}
    counts |= {"block_count": 2, "projection_dim": text_width, "attention.head_count": 2}
    for key, count in counts.items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-5)
    writer.add_array("clip.vision.image_mean", [0.48, 0.46, 0.41])
    writer.add_array("clip.vision.image_std", [0.27, 0.26, 0.28])

    layers = {"v.pre_ln": np.ones(width)}
    for layer in range(2):
        block = {name: _matrix(random, width, width) for name in ("attn_q", "attn_k", "attn_v", "attn_out")}
        block |= {"ln1": np.ones(width), "ln2": np.ones(width)}
        block |= {"ffn_up": _matrix(random, 64, width), "ffn_down": _matrix(random, width, 64)}
        layers |= {f"v.blk.{layer}.{name}": values for name, values in block.items()}
    layers |= {
        "mm.0": _matrix(random, text_width, width),
        "mm.2": _matrix(random, text_width, text_width, gain=4),
    }
    tensors = {
        "v.class_embd": _matrix(random, width),
        "v.patch_embd.weight": _matrix(random, width, 3, 14, 14),
        "v.position_embd.weight": _matrix(random, IMAGE_TOKENS + 1, width),
    }
    for name, values in layers.items():
        tensors |= {f"{name}.weight": values, f"{name}.bias": np.zeros(len(values))}
    finish(writer, tensors)
