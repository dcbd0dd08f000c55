"""Offline image captions, checked against the picture."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, so `import flb_edge` loads no native library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
