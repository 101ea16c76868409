"""The columns of merchant_identities, and how far a match is trusted."""

COLUMNS = (
    *("merchant_id", "name", "outlet_id", "brand_id", "brand", "confidence", "basis"),
    *("former_brand_ids", "purchases", "first_purchase", "last_purchase", "mcc", "ticket"),
    *("stem", "store", "processor"),
)
CONFIDENT = 0.8
GIVEN = ["alias", "stated"]
"""The bases that are the bank's own word."""
