"""`report`: certificates as one web page that needs no network and runs no script."""

from reinproof.commands.reporting.page import report

__all__ = ["report"]
