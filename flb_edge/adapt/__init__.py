"""What needs PyTorch and transformers. Nothing else in the package imports this."""

from importlib.util import find_spec

from flb_edge.errors import FLBError

if not (find_spec("torch") and find_spec("transformers")):
    raise FLBError("this needs the adapt extra: install flb-edge[adapt]")
