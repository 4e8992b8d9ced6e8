"""`report`: certificates as one web page that needs no network and runs no script."""

from reinproof.reporting.page import report

__all__ = ["report"]
