"""The kinds of merchant in the simulated city, and how people shop at each."""

from typing import NamedTuple


class Trade(NamedTuple):
    mcc: str
    nouns: str  # one of these words may end a brand's name
    visits: float  # relative number of purchases
    outlets: float  # relative number of merchants
    ticket: float  # median amount
    reach_km: float  # a merchant this much further away is chosen 1/e as often
    hour: int  # the busiest
    weekend: float = 1.0  # a Saturday's or Sunday's purchases, over a weekday's
    peak_month: int = 12
    season: float = 0.05  # the peak month's excess over the mean
    refunded: float = 0.002  # share of purchases
    online: float = 0.0  # share of merchants


EVERYDAY = (
    Trade("5411", "Market Grocery Foods", 20, 11, 42, 1.5, 17, 1.4),
    Trade("5812", "Kitchen Bistro Restaurant Trattoria", 12, 14, 48, 3.0, 19, 1.6, 7, 0.12),
    Trade("5814", "Grill Burgers Pizza Tacos Cafe", 13, 11, 13, 1.5, 12, 0.8, 7),
    Trade("5462", "Bakery Bagels Patisserie", 6, 6, 9, 1.2, 9, 1.3),
    Trade("5541", "Fuel Gas", 8, 6, 55, 2.5, 16, 0.9, 7, 0.1),
    Trade("5311", "Emporium Stores", 5, 4, 60, 5.0, 15, 1.7, 12, 0.35, 0.04, 0.2),
    Trade("5651", "Clothing Apparel Boutique", 6, 8, 65, 5.0, 15, 1.9, 11, 0.25, 0.08, 0.15),
    Trade("5661", "Shoes Footwear", 2, 3, 85, 5.0, 15, 1.9, 9, 0.2, 0.08, 0.1),
    Trade("5732", "Electronics Audio", 2.5, 4, 130, 7.0, 16, 1.5, 12, 0.4, 0.05, 0.25),
    Trade("5712", "Furniture Interiors", 1.5, 3, 280, 8.0, 14, 2.2, 6, 0.15, 0.04, 0.1),
    Trade("5251", "Hardware Tools Lumber", 4, 5, 35, 3.0, 11, 1.8, 5, 0.35, 0.03),
    Trade("5942", "Books Bookshop", 3, 4, 26, 4.0, 15, 1.4, 12, 0.3, 0.01, 0.2),
    Trade("5941", "Outfitters Sports Cycles", 2.5, 4, 70, 6.0, 14, 1.8, 6, 0.3, 0.04, 0.1),
    Trade("7230", "Salon Barbers Spa", 3.5, 5, 45, 2.0, 14, 1.2),
    Trade("7832", "Cinema Theatre", 2.5, 3, 28, 5.0, 20, 2.4, 1, 0.15),
)
SENSITIVE = (
    Trade("5912", "Pharmacy Drugs", 3, 2.5, 24, 1.5, 16, 0.8, 1, 0.15),
    Trade("8011", "Clinic", 1, 1.2, 90, 4.0, 11, 0.1, 1, 0.1),
    Trade("8661", "Congregation", 0.4, 0.5, 30, 3.0, 11, 4.0),
    Trade("7995", "Betting", 0.5, 0.5, 35, 5.0, 20, 1.8),
)
NON_DISCRETIONARY = (
    Trade("4900", "Utilities", 1.5, 0.6, 110, 30.0, 10, 0.3, 1, 0.25),
    Trade("6300", "Insurance", 0.8, 0.6, 140, 30.0, 10, 0.2),
)
TRADES = EVERYDAY + SENSITIVE + NON_DISCRETIONARY
