"""Merchant identity: card descriptors into outlets and brands (docs/methods/identity.md)."""

from spendgraph.kernels.identity.columns import COLUMNS, CONFIDENT
from spendgraph.kernels.identity.descriptors import brand_id_of
from spendgraph.kernels.identity.placement import identify
from spendgraph.kernels.identity.private import with_private
from spendgraph.kernels.identity.search import find_brands

__all__ = ["COLUMNS", "CONFIDENT", "brand_id_of", "find_brands", "identify", "with_private"]
