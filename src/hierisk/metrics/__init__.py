"""How good predictions and scores turned out to be, once the truth is known."""

import lazy_loader

# The public names are those of __init__.pyi. Each loads on first use, as `cafa` needs only NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
