"""Runs llama.cpp's own converters: `python convert.py LLAMA_CPP FOLDER...` writes a GGUF pair into each.

It is a script, since the converter needs the gguf package that lies beside it, not the installed one.
"""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers


def run(script, *arguments):
    with mock.patch.object(sys, "argv", [str(each) for each in (script, *arguments)]):
        runpy.run_path(str(script), run_name="__main__")


def convert_clip(source, folder):
    """As LLaVA-1.5's published projectors were made: from CLIP's own folder, and the projector's weights."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder).model
    model.vision_tower.config.save_pretrained(folder / "clip")
    weights = model.multi_modal_projector.state_dict(prefix="multi_modal_projector.")
    torch.save(weights, folder / "llava.projector")
    tower = torch.nn.ModuleDict({"vision_model": model.vision_tower})  # as transformers 4 had it
    with mock.patch.object(transformers.CLIPVisionModel, "from_pretrained", return_value=tower):
        script = source / "tools/mtmd/legacy-models/convert_image_encoder_to_gguf.py"
        options = ["--clip-model-is-vision", "--llava-projector", folder / "llava.projector"]
        run(script, "-m", folder / "clip", "-o", folder, *options)


def main(source, *folders):
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    from conversion.base import TextModel

    # The converter knows a tokenizer by a digest of its output, and ours are new. They split as Qwen2's does.
    TextModel.get_vocab_base_pre = lambda self, tokenizer: "qwen2"
    for folder in folders:
        command = source / "convert_hf_to_gguf.py", folder, "--outtype", "f32", "--outfile"
        run(*command, folder / "model.gguf")
        if json.loads((folder / "config.json").read_text())["model_type"] == "llava":
            convert_clip(source, folder)
        else:
            run(*command, folder / "mmproj.gguf", "--mmproj")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
