"""Stores model versions, and the aliases that select which of them serve."""

from radvqa.registry.registry import Registry
from radvqa.registry.state import ALIASES, Alias
from radvqa.registry.versions import Version

__all__ = ["ALIASES", "Alias", "Registry", "Version"]
