"""Differential privacy's bookkeeping."""

import importlib.util
import warnings
from dataclasses import dataclass

from parties.errors import InputError

# Rényi orders: small ones bound large budgets best, and large ones small budgets. Large ones must be whole:
# with sampling, Opacus's series for a fractional order stops too soon, and gives a negative divergence.
_ORDERS = [1 + 1.25**power / 100 for power in range(31)] + [round(10 * 1.2**power) for power in range(23)]


@dataclass(frozen=True)
class Spent:
    """An (ε, δ) guarantee, with the unit that it protects and its reach."""

    epsilon: float
    delta: float
    unit: str
    covers: str
    accountant: str

    def __str__(self) -> str:
        return (
            f"ε = {self.epsilon:,.4g} and δ = {self.delta:g} for {self.unit} ({self.accountant}). "
            f"This covers {self.covers}"
        )


def has_accountant() -> bool:
    return importlib.util.find_spec("opacus") is not None


def gaussian_epsilon(noise_multiplier: float, steps: int, delta: float, sample_rate: float = 1.0) -> float:
    """ε of `steps` Gaussian releases whose noise is `noise_multiplier` times their sensitivity.

    A `sample_rate` below 1 means Poisson sampling, and holds only against those who cannot tell the sample.
    """
    if not has_accountant():
        raise InputError("Working out ε needs Opacus. Install it: pip install opacus.")
    from opacus.accountants.analysis import rdp

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of orders that are useless: the best of the others holds
        curve = rdp.compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=steps, orders=_ORDERS)
        epsilon, _ = rdp.get_privacy_spent(orders=_ORDERS, rdp=curve, delta=delta)
    return max(0.0, float(epsilon))
