"""For each placement: where llama.cpp says that things went, and how far the logits are from the CPU's.

python -m tests.runtime.compare MODEL [RPC_ENDPOINT]
"""

import json
import logging
import re
import subprocess
import sys
from contextlib import closing
from logging.handlers import BufferingHandler

import numpy as np

from flb_edge import Captioner, load_image
from tests.runtime import rpc
from tests.support.helpers import CAT, ROOT, kl, read

PLACEMENTS = {
    "all": {},
    "two layers": {"gpu_layers": 2},
    "projector on the CPU": {"projector_device": "cpu"},
    "projector alone": {"gpu_layers": 0},
}


def logits(model):
    """Eight steps along one text, then a fork that is rewound beside its source."""
    with closing(model.open_image(load_image(CAT), "low")) as image_context:
        branch, rows = image_context.ask("Describe this image."), []
        for token in image_context.ask("a big red cat sits on the table").tokens[-12:-4]:
            rows += read(model, branch)
            branch.extend([token])
        fork = branch.fork()
        fork.rewind(3)
        return rows + read(model, branch, fork)


def run(name, log, **options):
    log.buffer.clear()
    with Captioner(name, threads=1, **options) as captioner:
        rows, caption = logits(captioner._session.model), captioner.caption(CAT, max_tokens=24)
    lines = "\n".join(record.getMessage() for record in log.buffer)
    return rows, {
        "device": caption.device,
        "caption": caption.text,
        "weights": sorted(set(re.findall(r"(RPC|CUDA|CPU)\S* model buffer", lines))),
        "cache": sorted(set(re.findall(r"(RPC|CUDA|CPU)\S* KV buffer", lines))),
        "projector": re.search(r"mtmd_backends: using (RPC|CUDA|CPU)", lines)[1],
    }


def check_placements(backend, *arguments):
    """Runs this module in a process of its own, and returns what it found."""
    found = json.loads(subprocess.check_output([sys.executable, "-m", __name__, *arguments], cwd=ROOT))
    print(found)
    device, both = f"{backend.lower()}0", ["CPU", backend]  # the token embeddings always stay on the CPU
    assert {name: (f["device"], f["weights"], f["cache"], f["projector"]) for name, f in found.items()} == {
        "cpu": ("cpu", ["CPU"], ["CPU"], "CPU"),
        "all": (device, both, [backend], backend),
        "two layers": (device, both, both, backend),
        "projector on the CPU": (device, both, [backend], "CPU"),
        "projector alone": (device, ["CPU"], ["CPU"], backend),
    }
    return found


def main(name, endpoint=None):
    if endpoint:
        rpc.plug_in(endpoint)
    logger = logging.getLogger("flb_edge.llama")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(log := BufferingHandler(10**6))
    reference, on_cpu = run(name, log, device="cpu")
    found = {"cpu": on_cpu}
    for placement, options in PLACEMENTS.items():
        rows, found[placement] = run(name, log, **options)
        found[placement]["kl"] = max(map(kl, reference, rows))
        found[placement]["same top"] = float(np.mean(np.argmax(reference, 1) == np.argmax(rows, 1)))
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
