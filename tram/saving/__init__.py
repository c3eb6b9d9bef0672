"""Fitted models as JSON files. A file holds numbers and names, and loading it runs no code from it."""

from tram.saving.files import FORMAT, load, save

__all__ = ["FORMAT", "load", "save"]
