"""The certificate format and the independent verifier.

`verify` is loaded on first use, so that reading a certificate imports no model runtime or simulator.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
