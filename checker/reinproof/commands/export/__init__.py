"""A safety certificate's bounds as standard VNN-LIB queries, for a second opinion from any VNN-COMP tool."""

from reinproof.commands.export.folder import Export, export_vnnlib

__all__ = ["Export", "export_vnnlib"]
