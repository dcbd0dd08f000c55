"""What needs PyTorch and transformers. The rest of the package imports this only when asked to."""

from importlib.util import find_spec

from flb_edge.errors import FLBError

if not all(map(find_spec, ("torch", "transformers"))):
    raise FLBError("this needs the adapt extra: install flb-edge[adapt]")
