"""Estimating what calls cost."""

from verdict.adapters.prices import OwnPrices, PriceTable

__all__ = ["OwnPrices", "PriceTable", "build_prices"]


def build_prices(own: OwnPrices | None = None) -> PriceTable:
    return PriceTable(own)
