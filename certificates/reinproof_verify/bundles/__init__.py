"""Reads bundles: archives of certificates with the files that they need (docs/format/bundle.md).

Nothing in a bundle is trusted. It is unpacked into a temporary folder, and its certificates are verified
there as any others are.
"""

from reinproof_verify.bundles.opening import Bundles

__all__ = ["Bundles"]
