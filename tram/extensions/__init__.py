"""Models built on the plain ones: frailties, clusters, several responses and competing risks."""

from tram.extensions.compris import Compris
from tram.extensions.mmlt import Mmlt
from tram.extensions.mtram import Mtram

__all__ = ["Compris", "Mmlt", "Mtram"]
