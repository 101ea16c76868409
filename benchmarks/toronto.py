"""Settings for the City of Toronto's purchase cards, on which the whole pipeline is tried."""

SETTINGS = """timezone = "America/Toronto"
[sources.transactions]
path = "{data}/toronto/transactions.parquet"
columns.customer_id = "cost_centre"
columns.merchant_id = "merchant"
columns.timestamp = "transaction_date"
columns.mcc = "merchant_type"
[marketing]
consent = "assume"
[merchants]
min_purchases_per_month = 2
"""
"""All but `warehouse`. `data` is the folder of public data."""
CAMPAIGNS_SOURCE = '[sources.campaigns]\npath = "campaigns.csv"\n'
