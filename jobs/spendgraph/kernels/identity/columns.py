"""The columns of an identity, and how sure each basis is."""

COLUMNS: dict[str, tuple[str, str]] = {
    "merchant_id": ("string", "The merchant id as typed."),
    "name": ("string", "The merchant's name as typed; null where the id is the descriptor."),
    "outlet_id": ("string", "The outlet, named by the earliest of its own merchant ids."),
    "brand_id": ("string", "The brand, such as brand:home-depot; an opaque id is its own brand."),
    "brand": ("string", "The brand's name, for display."),
    "confidence": ("double", "How sure the brand is, from 0 to 1. Money follows from 0.8."),
    "basis": (
        "string",
        "Why it is in the brand: alias, stated, id, name, spelling, chain and so on.",
    ),
    "former_brand_ids": ("array<string>", "Retired ids of brands that were merged into this one."),
    "purchases": ("bigint", "Purchases in the months read by the latest review that saw any."),
    "first_purchase": ("date", "The first purchase seen."),
    "last_purchase": ("date", "The last purchase seen."),
    "mcc": ("int", "The commonest merchant category code."),
    "ticket": ("double", "The typical amount of a purchase."),
    "stem": ("string", "The name without processor, numbers and legal form; null if opaque."),
    "store": ("string", "The store number in the name."),
    "processor": ("string", "The payment processor's prefix in the name."),
}

CONFIDENT = 0.8
GIVEN = ["alias", "stated"]
"""The bases that are the bank's own word."""
