"""Each family in transformers: its real architecture, processor and image sizes, with few, random weights.

The chat templates give the published ones' text for the conversations that are tested.
"""

import importlib
import re
import sys
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from transformers import image_processing_backends as backends
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN

from tests.families.vocabularies import byte_pairs, sentence_pieces

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 8192,
    "vocab_size": 640,
}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 1}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
# Where transformers now saves tensors under other names than the converter knows
RENAMED = dict.fromkeys(
    ("gemma3", "lfm2_vl"), (r"vision_tower\.(?!vision_model)", "vision_tower.vision_model.")
)
RENAMED["internvl"] = (r"^(?=vision_tower|multi_modal_projector)", "model.")
WINDOW = 300  # Gemma's sliding window: just over a picture, so that short texts reach its edge


def content(image, filters=""):
    return (
        f"{{% if m.content is string %}}{{{{ m.content{filters} }}}}{{% else %}}{{% for p in m.content %}}"
        f"{{{{ p.text{filters} if p.type == 'text' else {image!r} }}}}{{% endfor %}}{{% endif %}}"
    )


def chatml(image):
    turn = "<|im_start|>{{ m.role }}\n" + content(image) + "<|im_end|>\n"
    return "{% for m in messages %}" + turn + "{% endfor %}{{ '<|im_start|>assistant\n' }}"


GEMMA_TEMPLATE = (
    "{{ bos_token }}{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
    "{% for m in messages[1 if system else 0:] %}"
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('alternate!') }}{% endif %}"
    "<start_of_turn>{{ loop.cycle('user', 'model') }}\n{{ system + '\n\n' if system and loop.first }}"
    + content("<start_of_image>", " | trim")
    + "<end_of_turn>\n{% endfor %}{{ '<start_of_turn>model\n' }}"
)
VICUNA_TEMPLATE = (
    "{% if messages[0].role != 'system' %}A chat between a curious human and an artificial intelligence "
    "assistant. The assistant gives helpful, detailed, and polite answers to the human's questions. "
    "{% endif %}{% for m in messages %}{{ m.role | upper + ': ' if m.role != 'system' }}"
    + content("<image>\n")
    + "{{ '</s>' if m.role == 'assistant' else ' ' }}{% endfor %}ASSISTANT:"
)
SMOLVLM_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:"
    "{{ ' ' if m.content is string or m.content[0].type != 'image' }}"
    + content("<image>")
    + "<end_of_utterance>\n{% endfor %}Assistant:"
)


@dataclass
class Reference:
    model: transformers.PreTrainedModel
    processor: transformers.ProcessorMixin
    settings: dict = field(default_factory=dict)  # the processor's, for each detail level

    def save(self, folder):
        for part in (self.model, self.processor.tokenizer, self.processor.image_processor):
            part.save_pretrained(folder)
        if renaming := RENAMED.get(self.model.config.model_type):
            file = folder / "model.safetensors"
            weights = safetensors.torch.load(file.read_bytes())
            safetensors.torch.save_file({re.sub(*renaming, k): v for k, v in weights.items()}, file)

    def inputs(self, messages, images, detail="low"):
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        settings = self.settings.get(detail, {})
        has_start = text.startswith(self.processor.tokenizer.bos_token or "")
        return self.processor(
            text=text,
            images=images or None,
            add_special_tokens=not has_start,
            return_tensors="pt",
            **settings,
        )

    def logits(self, inputs, more=()):
        """The next token's, after the prompt and after each of `more`."""
        more = torch.tensor([more], dtype=torch.long)
        tails = {"input_ids": more, "attention_mask": more * 0 + 1}
        tails |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), more * 0)
        whole = {k: torch.cat([v, tails[k]], 1) if k in tails else v for k, v in inputs.items()}
        with torch.no_grad():
            return self.model(**whole, use_cache=False).logits[0, -1 - more.shape[1] :].numpy()


def with_random_weights(config, tokenizer):
    """Much larger than at the start of training, so that every position and pixel counts."""
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    torch.manual_seed(0)
    for name, values in model.named_parameters():
        noise = torch.randn_like(values)
        if values.squeeze().ndim == 1:  # biases and gains
            values.data += 0.2 * noise
        elif "position_embedding" in name or "pos_embed" in name:
            values.data = 0.5 * noise
        else:
            values.data = noise / np.sqrt(values[0].numel())
    words = [
        token for token in range(len(tokenizer)) if re.fullmatch(r" ?[a-z]{2,}", tokenizer.decode(token))
    ]
    model.lm_head.weight.data[words] *= 2  # so that it writes some
    return model


def processor_of(kind, **parts):
    """Without the video processor, which needs torchvision."""
    with mock.patch.object(kind, "check_argument_for_proper_class"):
        return kind(**parts)


def llava(folder):
    tokenizer = transformers.LlamaTokenizer.from_pretrained(
        sentence_pieces(folder, ["<image>"]),
        legacy=True,  # a space before each stretch of text, as in LLaVA's own code
        add_bos_token=True,
        extra_special_tokens={"image_token": "<image>"},
    )
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**TEXT, architectures=["LlamaForCausalLM"]),
        vision_config=transformers.CLIPVisionConfig(**VISION, image_size=336, patch_size=14),
        image_token_index=tokenizer.image_token_id,
    )
    images = transformers.LlavaImageProcessorPil(
        do_pad=True, size={"shortest_edge": 336}, crop_size=336, image_mean=OPENAI_CLIP_MEAN
    )
    processor = transformers.LlavaProcessor(
        images, tokenizer, 14, "default", VICUNA_TEMPLATE, num_additional_image_tokens=1
    )
    return Reference(with_random_weights(config, tokenizer), processor)


def qwen3_vl(folder):
    marks = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer = byte_pairs(["<|im_start|>", "<|im_end|>", *marks], eos_token="<|im_end|>")
    tokenizer.chat_template = chatml("<|vision_start|><|image_pad|><|vision_end|>")
    start, end, image, video = tokenizer.convert_tokens_to_ids(marks)
    rope = {
        "rope_type": "default",
        "rope_theta": 5e6,
        "mrope_section": [24, 20, 20],
        "mrope_interleaved": True,
    }
    vision = {"depth": 3, "hidden_size": 32, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 64}
    config = transformers.Qwen3VLConfig(
        text_config=TEXT | {"head_dim": 128, "rope_parameters": rope},
        vision_config=vision | {"deepstack_visual_indexes": [0, 1]},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    processor = processor_of(
        transformers.Qwen3VLProcessor,
        image_processor=transformers.Qwen2VLImageProcessorPil(patch_size=16, **HALVES),
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
    )
    settings = {
        detail: {"size": {"shortest_edge": 256**2, "longest_edge": side**2}}
        for detail, side in (("low", 512), ("medium", 1024), ("high", 2048))
    }
    return Reference(with_random_weights(config, tokenizer), processor, settings)


def gemma3(folder):
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    turns = {"start_token": "<start_of_turn>", "end_token": "<end_of_turn>"}
    sentence_pieces(
        folder,
        [*marks.values(), *turns.values()],
        user_defined_symbols=["\n", "\n\n", "\n\n\n"],
        add_dummy_prefix=False,
        bos_piece="<bos>",
        eos_piece="<eos>",
        pad_id=3,
    )
    tokenizer = transformers.GemmaTokenizer.from_pretrained(
        folder, add_bos_token=True, mask_token=None, extra_special_tokens=marks | turns
    )
    tokenizer.chat_template = GEMMA_TEMPLATE
    rope = {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    }
    text = {"num_hidden_layers": 6, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": WINDOW}
    config = transformers.Gemma3Config(
        text_config=TEXT | text | {"rope_parameters": rope},
        vision_config=VISION | {"image_size": 896, "patch_size": 14, "vision_use_head": False},
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 896, "width": 896})
    return Reference(
        with_random_weights(config, tokenizer),
        transformers.Gemma3Processor(images, tokenizer, GEMMA_TEMPLATE),
    )


def internvl(folder):
    marks = {"start_image_token": "<img>", "end_image_token": "</img>"}
    marks |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer = byte_pairs(
        ["<|im_start|>", "<|im_end|>", *marks.values()], eos_token="<|im_end|>", extra_special_tokens=marks
    )
    tokenizer.chat_template = chatml("<IMG_CONTEXT>\n")
    config = transformers.InternVLConfig(
        text_config=transformers.Qwen2Config(**TEXT, architectures=["Qwen2ForCausalLM"]),
        vision_config=VISION | {"attention_bias": True, "architectures": ["InternVisionModel"]},
        image_token_id=tokenizer.context_image_token_id,
    )
    images = transformers.GotOcr2ImageProcessorPil(
        size={"height": 448, "width": 448}, image_mean=IMAGENET_DEFAULT_MEAN, image_std=IMAGENET_DEFAULT_STD
    )
    processor = processor_of(
        transformers.InternVLProcessor,
        image_processor=images,
        tokenizer=tokenizer,
        chat_template=tokenizer.chat_template,
    )
    settings = {"low": {"max_patches": 1}, "medium": {"max_patches": 4}}
    return Reference(with_random_weights(config, tokenizer), processor, settings)


def lfm2_vl(folder):
    marks = ["<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"]
    marks += [f"<|img_row_{row}_col_{column}|>" for row in range(1, 11) for column in range(1, 11)]
    tokenizer = byte_pairs(
        ["<|startoftext|>", "<|im_start|>", "<|im_end|>", *marks],
        bos_token="<|startoftext|>",
        eos_token="<|im_end|>",
    )
    text = {"layer_types": ["conv", "full_attention", "conv"], "architectures": ["Lfm2ForCausalLM"]}
    config = transformers.Lfm2VlConfig(
        text_config=TEXT | text,
        vision_config=VISION | {"vision_use_head": False},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        projector_hidden_size=64,
    )
    processor = processor_of(
        transformers.Lfm2VlProcessor,
        image_processor=lfm2_image_processor(),
        tokenizer=tokenizer,
    )
    settings = {"low": {"do_image_splitting": False}, "medium": {"max_tiles": 4}}
    return Reference(with_random_weights(config, tokenizer), processor, settings)


def lfm2_image_processor():
    """transformers' own, which is written for torchvision alone, with Pillow to do its scaling."""

    class Backend(backends.PilBackend):
        def process_image(self, *arguments, **keywords):
            return torch.from_numpy(super().process_image(*arguments, **keywords).copy())

        def resize(self, images, size, resample, antialias=True):
            resize = super().resize
            return torch.from_numpy(np.stack([resize(image.numpy(), size, resample) for image in images]))

        def rescale_and_normalize(self, images, do_rescale, factor, do_normalize, mean, deviation):
            return (images * factor - torch.tensor(mean)[:, None, None]) / torch.tensor(deviation)[
                :, None, None
            ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "TorchvisionBackend", Backend)
        patch.setitem(sys.modules, "torchvision.transforms.v2", mock.Mock())
        module = importlib.import_module("transformers.models.lfm2_vl.image_processing_lfm2_vl")
    return module.Lfm2VlImageProcessor()


def smolvlm2(folder):
    """The 2.2B, whose tiles are smaller than the small models' and no whole number of patches across."""
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    marks += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = byte_pairs(["<|im_start|>", *marks], bos_token="<|im_start|>", eos_token="<end_of_utterance>")
    tokenizer.chat_template = SMOLVLM_TEMPLATE
    config = transformers.Idefics3Config(
        text_config=transformers.LlamaConfig(**TEXT, architectures=["VLlama3ForCausalLM"]),
        vision_config=VISION | {"image_size": 384, "patch_size": 14},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
        scale_factor=3,
    )
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 1536}, max_image_size={"longest_edge": 384}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 81, SMOLVLM_TEMPLATE)
    settings = {"low": {"do_image_splitting": False}, "medium": {"size": {"longest_edge": 768}}}
    return Reference(with_random_weights(config, tokenizer), processor, settings)


FAMILIES = {
    "llava-1.5-7b": llava,
    "qwen3-vl-2b": qwen3_vl,
    "gemma-3-4b": gemma3,
    "internvl3-1b": internvl,
    "lfm2.5-vl-450m": lfm2_vl,
    "smolvlm2-2.2b": smolvlm2,
}
