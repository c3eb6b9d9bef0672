"""The named models. Each declares its distribution, its baseline and its sign."""

from tram.families.continuous import BoxCox, Colr, Lm
from tram.families.discrete import Cotram, Polr
from tram.families.general import Tram
from tram.families.survival import Aareg, Coxph, Lehmann, Survreg

__all__ = ["Aareg", "BoxCox", "Colr", "Cotram", "Coxph", "Lehmann", "Lm", "Polr", "Survreg", "Tram"]
