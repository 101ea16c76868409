"""Every table, once: grain, key, columns and rules. docs/tables.md is generated from here."""

from functools import partial

from spendgraph.core.cadence import Cadence
from spendgraph.core.declare import Column, Table

NIGHTLY, WEEKLY, MONTHLY = Cadence

text = partial(Column, "string")
count = partial(Column, "bigint")
number = partial(Column, "double")
MONEY = "decimal(18,4)"
"""In frames. A table has two decimals, or its currency's own where that has more."""
money = partial(Column, MONEY)
day = partial(Column, "date")
instant = partial(Column, "timestamp")
flag = partial(Column, "boolean")

TOKEN_PREFIX = "erased-"
"""How the customer_id of an erased customer's money rows begins."""

CUSTOMER = {"customer_id": text("The customer")}
MERCHANT = {"merchant_id": text("The merchant")}
OUTLET = {"merchant_id": text("The outlet, by one of its own ids")}
ADVERTISER = {"merchant_id": text("The advertiser: a brand's id, or an outlet's")}
BRAND = {"brand_id": text("Its brand"), "brand": text("That brand's name")}
CAMPAIGN = {"campaign_id": text("The campaign")}
VERSION = {"version": count("Of the campaign's terms, from 1")}
CATEGORY = {"category": text("The source's own category, else the group of the MCC")}
TRADE = {"mcc": text("Merchant category code, four characters"), **CATEGORY}
POINT = {"latitude": number("Degrees north"), "longitude": number("Degrees east")}
MODEL_ID = {"model_id": text("The row of `models` that scored it; null if none was stored yet")}
MODEL = {"model": text("The method that served; baseline where none has earned it"), **MODEL_ID}
MODEL_KIND = {"model": text("performance, watchlist, likelihood, credit, recommender or uplift")}
POSITION = {
    "file": text("The delivery that the row came in"),
    "row": count("Its line or row there, from 1, with titles and header; null in a table"),
}
DELIVERED = {
    "date": day("The business day"),
    **POSITION,
    "delivered_at": instant("When that file was last changed; never before an earlier delivery"),
    "month": day("The first day of the month of date; the partition"),
}


def shares(*columns: str) -> tuple[str, ...]:
    return tuple(f"{column} BETWEEN 0 AND 1" for column in columns)


# Feeds: dated sources, kept delivery by delivery.

PURCHASES = Table(
    "purchases",
    "One row per settled transaction, whatever its date.",
    {
        **CUSTOMER,
        **MERCHANT,
        "timestamp": instant("When; local midnight where the source has only a date"),
        "amount": money("Negative for a refund"),
        **TRADE,
        "transaction_id": text("The source's id, if it has one"),
        **DELIVERED,
        "original_transaction_id": text("Of the purchase that a refund returns, if it is given"),
        "merchant_name": text("The descriptor, where the source has one beside merchant_id"),
    },
    money=True,
)
REDELIVERED = Table(
    "redelivered",
    "Every delivery of a transaction_id that came more than once for a customer; and reversals.",
    PURCHASES.columns
    | {"outcome": text("accepted, if it is in purchases; else duplicate, reversed or reversal")},
    money=True,
)
LAST_VERSIONS = Table(
    "last_versions",
    "One row per row of the last version of each file of a rolling source, to know its repeats.",
    {
        "source": text("The source"),
        "file": POSITION["file"],
        **CUSTOMER,
        "transaction_id": text("The source's id, if it has one"),
        "hash": count("Of the rest of the row"),
    },
    money=True,
)
OFFER_EVENTS = Table(
    "offer_events",
    "One row per impression or acceptance of an offer.",
    {
        **CUSTOMER,
        **CAMPAIGN,
        "type": text("impression or acceptance"),
        "timestamp": instant("When"),
        **DELIVERED,
    },
    money=True,
)
CREDIT_OUTCOMES = Table(
    "credit_outcomes",
    "One row per credit decision, dated when it was made.",
    {
        **MERCHANT,
        "defaulted": flag("Whether the merchant defaulted within the horizon"),
        "horizon_months": number("How long the outcome was watched; null is 12"),
        **DELIVERED,
    },
)
CREDIT_INDICATORS = Table(
    "credit_indicators",
    "One row per merchant and date on which the bank's own indicators were known.",
    {**MERCHANT, "extras": Column("map<string,string>", "Indicators by name"), **DELIVERED},
)

ADJUSTMENTS = Table(
    "adjustments",
    "One row per manual credit, such as for goodwill. Each adjustment_id is posted once.",
    {
        "adjustment_id": text("The bank's own"),
        **CUSTOMER,
        **CAMPAIGN,
        "amount": money("Negative to undo a credit"),
        "stated_reason": text("The source's reason"),
        **DELIVERED,
    },
    money=True,
)

# Dimensions: undated sources, as they stand now.

CUSTOMERS = Table(
    "customers",
    "One row per customer of the source.",
    {
        **CUSTOMER,
        "marketing_consent": flag("Null where the source doesn't say"),
        "age": number("Years"),
        "income": number("In the source's own unit"),
        **{
            name: text("As in the source")
            for name in ("gender", "marital_status", "education", "job_type")
        },
        "home_district": text("Where the customer lives"),
        "work_district": text("Where the customer works"),
        "postal_code": text("Locates a home that has no coordinates"),
        **POINT,
    },
    key=("customer_id",),
)
MERCHANTS = Table(
    "merchants",
    "One row per merchant of the source.",
    {
        **MERCHANT,
        "name": text("Trading name"),
        **TRADE,
        "district": text("Where it trades"),
        "postal_code": text("Locates a merchant that has no coordinates"),
        **POINT,
        "online": flag("Has no place to visit"),
        "brand": text("The bank's own word for its brand, which no inference overrules"),
    },
    key=("merchant_id",),
)
MERCHANT_ALIASES = Table(
    "merchant_aliases",
    "One row per correction of a brand. It overrules all else.",
    {
        "merchant_id": text("An id, or the start of ids and then *"),
        "brand": text("Their brand"),
    },
    key=("merchant_id",),
)
BRANDS = Table("brands", "One row per known brand.", {"name": text("Its name")}, key=("name",))
DISTRICTS = Table(
    "districts",
    "One row per district.",
    {
        "district": text("The district"),
        "population": number("Residents"),
        "household_income": number("Mean"),
    },
    key=("district",),
)
PLACES = Table("places", "One row per point of interest.", {**POINT, "category": text("Its kind")})
POSTAL_CODES = Table(
    "postal_codes",
    "One row per postal code.",
    {"postal_code": text("Upper case, without spaces"), **POINT},
    key=("postal_code",),
)
CAMPAIGNS = Table(
    "campaigns",
    "One row per campaign ever accepted. One that leaves the source stays, as withdrawn.",
    {
        **CAMPAIGN,
        "merchant_id": text("The one outlet that it is for; null for a brand"),
        "start_date": day("First day of the offer"),
        "end_date": day("Last day of the offer"),
        "discount_type": text("percent or amount"),
        "discount": money("10 is 10%, or 10.00"),
        "redemptions_target": number("Redemptions wanted by the end"),
        "opportunity": text("Audience: in all of these opportunities, comma-separated"),
        "loyalty": text("Audience: any of loyal, shared, competitors, non_customers"),
        "frequency": text("Audience: any of low, medium, high"),
        "spending": text("Audience: any of low, medium, high"),
        "max_distance_km": number("Audience: from where the customer shops"),
        "min_amount": money("The smallest purchase that is rewarded"),
        "max_amount": money("The most of a purchase that the discount applies to"),
        "max_per_customer": number("Rewards for one customer; null is 1"),
        "max_impressions": number("Cap on impressions"),
        "max_redemption_cost": money("Cap on rewards and redemption fees"),
        "max_total_cost": money("Cap on those and impression fees"),
        "holdout": number("Share of the audience held out; null is offers.holdout"),
        "status": text("active, paused or withdrawn"),
        "title": text("Shown to the customer"),
        "description": text("Shown to the customer"),
        "banner": text("Address of the picture"),
        "link": text("Address of the offer"),
        "extras": Column("map<string,string>", "Other languages: title_fr, description_fr, ..."),
        "changed_by": text("Who last edited the row, as the sheet says"),
        "brand": text("The brand that it is for, as typed"),
        "lapsed_days": number("Audience: past customers with no purchase in so many days"),
        "competitors": text("Audience: customers of any of these brands, as typed"),
    },
    key=("campaign_id",),
)
CAMPAIGN_VERSIONS = Table(
    "campaign_versions",
    "One row per version of a campaign's terms. An acceptance keeps its version's for good.",
    {
        "as_of": day("The first unpublished night that saw it"),
        **CAMPAIGN,
        **VERSION,
        "first_night": day("The first night that may use it; a first version's can be earlier"),
        "binds_from": day("It binds acceptances from this day, until a later version does"),
        "began": day("For an id that is reused, the day after its old end; else 1970-01-01"),
        **CAMPAIGNS.columns,
        **ADVERTISER,
        "holdout": number("Share of the audience held out"),
        "holdout_seed": count("The seed that chose them"),
        "competitor_ids": Column("array<string>", "The brands that competitors was taken to mean"),
    },
    key=("campaign_id", "version"),
    record=True,
    visible_from="first_night",
)

# Merchants.

MERCHANT_IDENTITIES = Table(
    "merchant_identities",
    "One row per merchant id of the source, or with a purchase in the last 25 months.",
    {
        "merchant_id": text("As typed"),
        "name": text("Its descriptor or name; null where the id is the descriptor"),
        "outlet_id": text("Its outlet, named by the earliest of that outlet's ids"),
        "brand_id": text("Such as brand:home-depot. An opaque id is its own brand"),
        "brand": BRAND["brand"],
        "confidence": number("How sure the brand is, from 0 to 1. Money follows from 0.8"),
        "basis": text(
            "Why it is in that brand: alias, stated, id, name, spelling, chain and so on"
        ),
        "former_brand_ids": Column("array<string>", "Retired ids of brands that it was in"),
        "purchases": count("A weight for matching: those read when it was last placed or reviewed"),
        "first_purchase": day("The first that was seen"),
        "last_purchase": day("The last that was seen"),
        "mcc": Column("int", "The commonest of its purchases"),
        "ticket": number("The geometric mean of their amounts"),
        "stem": text("The name without processor, numbers and legal form; null if opaque"),
        "store": text("The store number in the name"),
        "processor": text("The payment processor's prefix in the name"),
        "moved_on": day(
            "When its brand, outlet or confidence last changed; null if not since it came"
        ),
        "marketable": Column("boolean", "False if only private purchases have shown this id"),
    },
    NIGHTLY,
    key=("merchant_id",),
    rules=(*shares("confidence"), "outlet_id IS NOT NULL", "brand_id IS NOT NULL"),
)
MERCHANT_EDGES = Table(
    "merchant_edges",
    "One row per pair of eligible merchants with a customer in common in the last 6 months.",
    {
        "src": text("The merchant whose id sorts first"),
        "dst": text("The other merchant"),
        "shared_customers": count("Distinct customers of both"),
    },
    MONTHLY,
    key=("src", "dst"),
    rules=("src < dst", "shared_customers > 0"),
)
SETTING_FEATURES = {
    "places": number("Points of interest nearby"),
    "place_diversity": number("Entropy of their categories"),
    "district_population": number("Residents of its district"),
    "district_income": number("Household income in its district"),
}
REVENUE_FEATURES = {
    "revenue": money("Net of refunds"),
    "purchases": count("Positive amounts"),
    "customers": count("Distinct customers"),
}
CUSTOMER_FEATURES = {
    **{
        f"{trait}_{centre}": number(f"The {centre} {trait} of its customers")
        for trait in ("age", "income")
        for centre in ("mean", "median")
    },
    **{
        f"{trait}_entropy": number(f"Entropy of its customers' {trait}")
        for trait in (
            *("gender", "job_type", "education", "marital_status"),
            *("home_district", "work_district"),
        )
    },
    "home_districts": number("Districts where its customers live"),
    "work_districts": number("Districts where its customers work"),
}
NETWORK_FEATURES = {
    "degree": count("Neighbours"),
    "strength": count("Sum of its edges' weights"),
    "betweenness": number("Shortest paths through it; unnormalised, each pair once"),
    "closeness": number("Wasserman-Faust; 0 when isolated"),
    "eigenvector": number("Weighted, unit length"),
    "geographic_diversity": number("Weighted entropy of its neighbours' districts"),
    "category_diversity": number("Weighted entropy of its neighbours' categories"),
}
MOVEMENT_FEATURES = {
    "last_month_share": number("Share of its purchases in the last month"),
    "purchase_slope": number("Least-squares slope of monthly shares of purchases"),
    "revenue_slope": number("The same for sales"),
    "peak_month_share": number("Share of its sales in its best month"),
    "active_months": number("Months with a purchase, of 6"),
    "idle_days": number("Days since the last purchase"),
    "top_purchase_share": number("Share of its sales in the largest purchase"),
    "concentration": number("Herfindahl index of sales by customer"),
    "one_off_share": number("Share of customers with one purchase"),
    "new_customer_share": number("Share of customers who didn't buy in the period before"),
    "retention": number("Share of the period before's customers who came back"),
    "revenue_growth": number("Log ratio of sales to the period before"),
    "purchase_growth": number("The same for purchases"),
    "customer_growth": number("The same for customers"),
    "revenue_growth_gap": number("revenue_growth less the median of its peers"),
    "purchase_growth_gap": number("purchase_growth less the median of its peers"),
    "customer_growth_gap": number("customer_growth less the median of its peers"),
    "growth_gap": number("The sum of those three"),
    "ticket_growth_gap": number("revenue_growth_gap less purchase_growth_gap"),
    "visit_growth_gap": number("purchase_growth_gap less customer_growth_gap"),
    "purchases_per_customer": number("In the period"),
    "missed_purchases": number("Purchases that its usual rate would have brought in idle_days"),
    "neighbour_slope": number("Weighted mean purchase_slope of its neighbours"),
    "neighbour_growth": number("Weighted mean purchase_growth of its neighbours"),
    "season": number("Calendar month of as_of"),
}
MERCHANT_FEATURES = Table(
    "merchant_features",
    "One row per eligible merchant, over the last 6 calendar months.",
    {
        **OUTLET,
        **TRADE,
        "district": text("Where it trades"),
        "peers": text("The group that its growth is judged against"),
        "component": text("The first merchant_id of its connected component"),
        "path_error": number("Estimated relative error of sampled path measures; 0 when exact"),
        **SETTING_FEATURES,
        **REVENUE_FEATURES,
        **CUSTOMER_FEATURES,
        **NETWORK_FEATURES,
        **MOVEMENT_FEATURES,
    },
    MONTHLY,
    key=("merchant_id",),
    rules=("revenue > 0", "strength >= degree"),
)
MERCHANT_LABELS = Table(
    "merchant_labels",
    "One row per merchant that was eligible 6 months before as_of. Growth, not credit risk.",
    {
        **OUTLET,
        "label": text("poor, medium or well: none, some or all changes at its peers' median"),
        "revenue_change": number("Relative to the period before; -1 if it vanished"),
        "purchases_change": number("The same for purchases"),
        "customers_change": number("The same for distinct customers"),
        "peers": text("The group that it was judged against"),
    },
    MONTHLY,
    key=("merchant_id",),
)
MERCHANT_PERFORMANCE = Table(
    "merchant_performance",
    "One row per eligible outlet: its label 6 months from now. It is mostly a rebound.",
    {
        **OUTLET,
        **{f"p_{label}": number(f"Chance of {label}") for label in ("poor", "medium", "well")},
        "predicted": text("The likeliest label"),
        **MODEL,
        "reasons": Column("array<string>", "Up to three features that do most for that label"),
    },
    MONTHLY,
    key=("merchant_id",),
    rules=("abs(p_poor + p_medium + p_well - 1) < 1e-6",),
)
MERCHANT_QUARTERS = Table(
    "merchant_quarters",
    "One row per outlet with a transaction in the last 3 calendar months.",
    {
        **OUTLET,
        **REVENUE_FEATURES,
        "top_customer_revenue": money("From its best customer"),
        "squares": number("The sum of its purchases' squared amounts"),
        "last_month_revenue": money("In the last of the months"),
        "active_months": count("Months with a purchase"),
        "last_purchase": day("Within the months"),
    },
    MONTHLY,
    key=("merchant_id",),
)
MERCHANT_WATCHLIST = Table(
    "merchant_watchlist",
    "One row per outlet that is still selling, and was eligible in one of the last two periods.",
    {
        **OUTLET,
        "p_decline": number("Chance that its next 6 months bring under half of last year's same 6"),
        "rank": count("From 1, the likeliest"),
        "reasons": Column("array<string>", "Up to three, with their figures, the weightiest first"),
        "change": number("Of p_decline since last month; null if it had none then"),
        "first_listed": day("Since when it has been in the top watchlist.listed_share; else null"),
        **MODEL,
    },
    MONTHLY,
    key=("merchant_id",),
    rules=shares("p_decline"),
)
MERCHANT_CREDIT = Table(
    "merchant_credit",
    "One row per merchant with features or indicators.",
    {
        **OUTLET,
        "default_probability": number("Calibrated"),
        "grade": text("A is safest"),
        "reasons": Column("array<string>", "Up to four things that raise its risk, worst first"),
        **MODEL,
    },
    MONTHLY,
    key=("merchant_id",),
    rules=shares("default_probability"),
)

# Marketing: made from consenting customers' non-sensitive purchases of the last 365 days.

PARCEL = {
    "bucket": Column("int", "A hash of the customer_id"),
    "buckets": Column("int", "How many there are: 256, or more on a large cluster"),
    "name": text("What the stream holds"),
    "content": Column("binary", "Those customers' rows, as an Arrow stream"),
}
PACKED_PURCHASES = Table(
    "packed_purchases",
    "For the pipeline's own use: every purchase of the month, by bucket of customers.",
    PARCEL,
    MONTHLY,
    key=("bucket",),
    copy=True,
)
PACKED_PROFILES = Table(
    "packed_profiles",
    "For the pipeline's own use: the profiles, segments and likelihoods that were built last.",
    PARCEL,
    NIGHTLY,
    key=("bucket", "name"),
    copy=True,
)
PACKED_SELLERS = Table(
    "packed_sellers",
    "For the pipeline's own use: what each seller of packed_purchases stands for.",
    {"seller": count("A hash of the other three"), **MERCHANT, **TRADE},
    MONTHLY,
    key=("seller",),
    copy=True,
)
MERCHANT_CATALOGUE = Table(
    "merchant_catalogue",
    "One row per outlet that marketing may know of.",
    {
        **OUTLET,
        **CATEGORY,
        "district": text("Where it trades"),
        **POINT,
        "online": flag("Has no place to visit"),
        "purchases": count("In the last 365 days"),
        "first_purchase": day("Within those days"),
        "last_purchase": day("Within those days"),
        **BRAND,
        "merchant_ids": Column("array<string>", "The ids under which those purchases were typed"),
    },
    NIGHTLY,
    key=("merchant_id",),
)
CUSTOMER_PROFILES = Table(
    "customer_profiles",
    "One row per customer whom marketing may address.",
    {
        **CUSTOMER,
        "home_latitude": number("From the customers source"),
        "home_longitude": number("From the customers source"),
        "shopping_latitude": number("Median over purchases at merchants with a place"),
        "shopping_longitude": number("Median over purchases at merchants with a place"),
    },
    NIGHTLY,
    key=("customer_id",),
)
CUSTOMER_SEGMENTS = Table(
    "customer_segments",
    "One row per customer and category bought in.",
    {
        **CUSTOMER,
        **CATEGORY,
        "frequency": text("low, medium or high, by number of purchases"),
        "spending": text("low, medium or high, by mean amount"),
        "purchases": count("In the last 365 days"),
        "spend": number("Their sum"),
        "median_amount": number("Their median"),
    },
    NIGHTLY,
    key=("customer_id", "category"),
    rules=("purchases > 0",),
)
LIKELIHOOD_MODELS = Table(
    "likelihood_models",
    "Each month end's newest purchase-likelihood model, for reading. `models` says which serves.",
    {"model": MODEL["model"], "body": text("The trees and horizon curves, as JSON")},
    MONTHLY,
    key=("model",),
)
PURCHASE_LIKELIHOOD = Table(
    "purchase_likelihood",
    "One row per active customer and category that is theirs already, or among the commonest.",
    {
        **CUSTOMER,
        **CATEGORY,
        "likelihood": number("Chance of a purchase in the next 30 days"),
        **MODEL,
        "model_as_of": day("When that model was trained"),
    },
    NIGHTLY,
    key=("customer_id", "category"),
    rules=shares("likelihood"),
)
RECOMMENDATIONS = Table(
    "recommendations",
    "The best brands that each consenting customer has not used in the last 365 days.",
    {
        **CUSTOMER,
        "rank": count("From 1"),
        "merchant_id": text("The brand's best outlet for this customer"),
        "score": number("Comparable within one customer and model"),
        "model": text("The model that served"),
        "because": text("The customer's own outlet that best explains it"),
        **BRAND,
        **MODEL_ID,
    },
    WEEKLY,
    key=("customer_id", "rank"),
)

WITHHELD_RECOMMENDATIONS = Table(
    "withheld_recommendations",
    "This week's lists of customers who have left the customers source. They return with them.",
    RECOMMENDATIONS.fields,
)

# Campaigns. Offers for as_of are shown on the day after.

CAMPAIGN_SALIENCE = Table(
    "campaign_salience",
    "One row per campaign, until 90 days after its end: its pace, funnel and budget.",
    {
        **CAMPAIGN,
        **ADVERTISER,
        "status": text("active, capped, paused, withdrawn, scheduled, ended or unknown_merchant"),
        "time_ratio": number("Share of its days gone; null outside its dates"),
        "accomplishment_ratio": number("redemptions / redemptions_target"),
        "salience": number("time_ratio - accomplishment_ratio"),
        "audience_size": count("Customers who pass its filters tonight, holdouts included"),
        "offers": count("Issued on earlier nights"),
        "impressions": count("So far"),
        "acceptances": count("Customers who have accepted"),
        "redemptions": count("So far, less those refunded in full"),
        "spent": money("Rewards and fees so far"),
        "committed": money("Expected further cost of offers already made"),
        "quota": count("The most customers it may be served to tomorrow; null if uncapped"),
        "reason": text("Why it stands as it does"),
    },
    NIGHTLY,
    key=("campaign_id",),
)
SCORES = {
    "likelihood": number("Chance of a purchase in the category in the campaign's remaining days"),
    "proximity": number("exp(-distance / kappa)"),
    "activity": number("Business with the merchant, against its best customer's"),
    "loyalty": number("The merchant's share of the customer's business in the category"),
    "fitness": number("Closeness of the customer's median amount to the merchant's"),
    "merchant_likelihood": number("likelihood x loyalty"),
    "user_salience": number("Weighted mean of the five factors that are known"),
    "salience": number("user_salience blended with any uplift, and with the campaign's salience"),
    "uplift": number("How far an offer moves such a customer for its cost, as a quantile; or null"),
    "model_id": text("The model behind likelihood"),
    "uplift_model_id": text("The model behind uplift; null where that is"),
}
CUSTOMER_SALIENCE = Table(
    "customer_salience",
    "Each customer's best campaigns, among those whose audience they are in.",
    {
        **CUSTOMER,
        **CAMPAIGN,
        **ADVERTISER,
        **SCORES,
        "held_out": flag("In the campaign's control group"),
        "servable": flag("False for holdouts and spent quotas"),
        "draw": count("Its rank in tonight's draw, if drawn; a holdout's is the rank it lost"),
        **VERSION,
    },
    NIGHTLY,
    key=("customer_id", "campaign_id"),
    rules=(*shares("user_salience"), "NOT (held_out AND servable)"),
)
OFFERS = Table(
    "offers",
    "The offers to show each customer on the day after as_of.",
    {**CUSTOMER, "rank": count("From 1"), **CAMPAIGN, **ADVERTISER, **SCORES, **VERSION},
    NIGHTLY,
    key=("customer_id", "rank"),
    record=True,
)
CAMPAIGN_DRAWS = Table(
    "campaign_draws",
    "One row per campaign and customer, on the night of their first draw.",
    {
        **CAMPAIGN,
        **CUSTOMER,
        "held_out": flag("Drawn, but not shown"),
        **ADVERTISER,
        **VERSION,
        **SCORES,
    },
    NIGHTLY,
    key=("campaign_id", "customer_id"),
    record=True,
)
OFFER_COUNTS = Table(
    "offer_counts",
    "One row per campaign that was offered.",
    {**CAMPAIGN, "offers": count("Its rows in offers that night")},
    NIGHTLY,
    key=("campaign_id",),
    record=True,
)
REWARD_ENTRIES = Table(
    "reward_entries",
    "One row per reward, and per later change to it, under the night that posted it.",
    {
        "entry_id": text("Never used twice"),
        "reward_id": text("Shared by the entries of one reward; null for a manual adjustment"),
        **CUSTOMER,
        **CAMPAIGN,
        **VERSION,
        "merchant_id": text("The advertiser, who is charged"),
        "transaction_id": text("The purchase's, if it has one; or the adjustment_id"),
        "date": day("Of the purchase, the refund, the correction or the adjustment"),
        "kind": text("earned, reversed or adjusted"),
        "amount": money("Credited to the customer; negative for a reversal"),
        "reason": text("What caused it"),
        "number": count("Its place among its reward's entries, from 1"),
        "accepted_on": day("When the offer was accepted"),
        "served": flag("Whether `offers` had given the customer that offer by then"),
        "purchased_on": day("The purchase's business day"),
        "purchased_at": instant("Its time"),
        "purchased_from": text("Its merchant_id"),
        "purchase_amount": money("Its amount now; 0 if it was reversed"),
        "refunded": money("How much of it has been refunded"),
        "reward": money("The sum of the reward's entries, up to this one"),
        "refunded_by": Column("array<string>", "The merchant_ids under which it was refunded"),
    },
    NIGHTLY,
    key=("entry_id",),
    rules=("reward >= 0",),
    record=True,
    final=True,
    money=True,
)
ACCEPTANCE_COUNTS = Table(
    "acceptance_counts",
    "One row per campaign of `redemptions`, or unknown campaign, that customers have accepted.",
    {
        **CAMPAIGN,
        "known": flag("False if it was never in the campaigns source"),
        "acceptances": count("Customers who have accepted"),
        "unserved": count("Those whom `offers` had not given it, such as holdouts"),
    },
    NIGHTLY,
    key=("campaign_id",),
)
REDEMPTIONS = Table(
    "redemptions",
    "Every rewarded purchase of the campaigns that are open, or within their refund window.",
    {
        **CUSTOMER,
        **CAMPAIGN,
        **ADVERTISER,
        "accepted_on": day("When the offer was accepted"),
        "date": day("When the purchase was made"),
        "amount": money("The purchase"),
        "refunded": money("How much of it has been refunded"),
        "reward": money("Owed to the customer, after refunds"),
    },
    NIGHTLY,
    rules=("reward BETWEEN 0 AND amount",),
    money=True,
)


def estimate(name: str, comment: str) -> dict[str, Column]:
    """A figure, and its interval."""
    ends = {
        f"{name}_{end}": number("95% interval, valid on every night") for end in ("low", "high")
    }
    return {name: number(comment), **ends}


def segment(name: str, who: str) -> dict[str, Column]:
    return {
        f"{name}_treated": count(f"Customers shown it who, at their first draw, {who}"),
        f"{name}_held_out": count("Such customers held out"),
        f"{name}_buyers": count("Those of either group who bought since"),
        **estimate(f"{name}_spend", "Their incremental spend"),
    }


CAMPAIGN_LIFT = Table(
    "campaign_lift",
    "What each campaign of campaign_salience caused; and pooled, by advertiser and in all.",
    {
        "campaign_id": text("Null in a pooled row"),
        "treated": count("Customers drawn and shown"),
        "treated_buyers": count("Those who bought since"),
        "held_out": count("Customers drawn and held out"),
        "held_out_buyers": count("Those who bought since"),
        **estimate("lift", "Relative gain in the share who bought; 0.1 is 10%. Not pooled"),
        "verdict": text("Of lift: positive, negative or inconclusive"),
        "scope": text("campaign, advertiser or programme"),
        "merchant_id": text("The advertiser; null for the programme"),
        "held_out_acceptances": count("Holdouts who accepted anyway, which hides some effect"),
        **estimate(
            "incremental_spend", "Net spend that showing it caused, over all who were shown"
        ),
        **estimate("incremental_visits", "The same for purchases"),
        "cost": money("Rewards, and impression and redemption fees. It is exact"),
        **estimate("return_on_spend", "incremental_spend / cost"),
        "spend_verdict": text("Of incremental_spend: positive, negative or inconclusive"),
        **segment("new", "had not bought there in a year"),
        **segment("lapsed", "had, but not in lapsed_days (else 90)"),
        **segment("existing", "had bought there lately"),
        "reason": text("Why figures are null, or can have no verdict"),
    },
    NIGHTLY,
    key=("scope", "merchant_id", "campaign_id"),
    may_be_null=("merchant_id", "campaign_id"),
)
LIFT_COUNTS = [name for name, column in CAMPAIGN_LIFT.columns.items() if column.type == "bigint"]
MERCHANT_STATEMENTS = Table(
    "merchant_statements",
    "What each merchant is charged for the month.",
    {
        **ADVERTISER,
        "discounts": money("Rewards on this month's purchases"),
        "fees": money("Subscription, impression and redemption fees"),
        "corrections": money("Adjustments, and changes to earlier months' rewards"),
        "total": money("Their sum"),
        "impressions": count("Not charged for before"),
        "redemptions": count("Not charged for before"),
    },
    MONTHLY,
    key=("merchant_id",),
    rules=("total = discounts + fees + corrections",),
    record=True,
    final=True,
)
STATEMENT_LINES = Table(
    "statement_lines",
    "One row per campaign and item of each merchant's statement. They add up to its total.",
    {
        **ADVERTISER,
        "campaign_id": text("Null for a subscription"),
        "item": text("rewards, corrections, adjustments, impression, redemption or subscription"),
        "quantity": count("Entries, impressions, redemptions or months"),
        "amount": money("Charged"),
        "months": Column("array<date>", "The ends of the months that a subscription pays for"),
    },
    MONTHLY,
    key=("merchant_id", "campaign_id", "item"),
    may_be_null=("campaign_id",),
    record=True,
    final=True,
)
CUSTOMER_STATEMENTS = Table(
    "customer_statements",
    "What each customer is credited for the month.",
    {
        **CUSTOMER,
        "cashback": money("Rewards on this month's purchases"),
        "corrections": money("Adjustments, and changes to earlier months' rewards"),
        "total": money("Their sum"),
    },
    MONTHLY,
    key=("customer_id",),
    rules=("total = cashback + corrections",),
    record=True,
    final=True,
    money=True,
)

# Operations.

MODEL_METRICS = Table(
    "model_metrics",
    "How each candidate did on later rows than it learnt from, and how served scores turned out.",
    {
        **MODEL_KIND,
        "candidate": text("What was tried; or the model_id that served"),
        "metric": text("What was measured"),
        "segment": text("all, served, or the category, band or feature measured"),
        "value": number("The candidate's figure"),
        "baseline": number("The simple baseline's; for calibration, the mean prediction"),
        "sample_size": count("Rows judged"),
    },
    NIGHTLY,
    key=("model", "candidate", "metric", "segment"),
    shared=True,
)
MODELS = Table(
    "models",
    "One row per model that was trained. Rows are only ever added.",
    {
        "as_of": day("The date that it was trained for"),
        "model_id": text("Such as credit-2025-01-31. Another of that date ends in -2"),
        **MODEL_KIND,
        "method": text("Such as forest; baseline where none has earned its place"),
        "first_day": day("The first of the data that it could learn from"),
        "last_day": day("The last"),
        "settings": text("Those of its training, as JSON"),
        "code_version": text("Of spendgraph"),
        "code_digest": text("SHA-256 of its source"),
        "metrics": text("Its rows of model_metrics, as JSON"),
        "digest": text("SHA-256 of its file, _spendgraph/models/<model_id>.zip"),
    },
    key=("model_id",),
    record=True,
)
MODEL_DECISIONS = Table(
    "model_decisions",
    "One row each time that a model is approved, pinned or unpinned. Rows are only ever added.",
    {
        "as_of": day("The newest night that had been run"),
        "model_id": text("The model"),
        **MODEL_KIND,
        "decision": text("approved, pinned or unpinned"),
        "decided_by": text("The person named with --by; else the account"),
        "account": text("The login that gave the command"),
        "decided_at": instant("By the clock"),
    },
    record=True,
)
MODEL_DRIFT = Table(
    "model_drift",
    "Each input of each model, and its score, against those that it learnt from.",
    {
        **MODEL_KIND,
        "feature": text("An input, or score"),
        "psi": number("Population stability index, over the deciles that it learnt from"),
        "status": text("stable; watch, from 0.1; or drifted, from 0.25. Not for chance or season"),
        **MODEL_ID,
    },
    NIGHTLY,
    key=("model", "feature"),
    shared=True,
)
SHADOW_SCORES = Table(
    "shadow_scores",
    "What a model that awaits approval would have served.",
    {
        **MODEL_KIND,
        **MODEL_ID,
        "merchant_id": text("Null where the scored table has none, like the next four"),
        **CUSTOMER,
        **CATEGORY,
        **CAMPAIGN,
        "grade": text("Of credit"),
        "score": number("p_poor, p_decline, default_probability, likelihood, score or uplift"),
    },
    NIGHTLY,
    key=("model", "merchant_id", "customer_id", "category", "campaign_id"),
    may_be_null=("merchant_id", "customer_id", "category", "campaign_id"),
    shared=True,
)
QUARANTINE = Table(
    "quarantine",
    "One row per bad row: where it is and what is wrong, never what it says.",
    {"source": text("The source"), **POSITION, "reason": text("What is wrong")},
)
OUTCOMES = ("accepted", "duplicate", "excluded", "quarantined")
DELIVERIES = Table(
    "deliveries",
    "One row per file read. Its rows, and its amounts, are the sums of the four outcomes.",
    {
        "source": text("The source"),
        "file": POSITION["file"],
        "rows": count("Rows in"),
        **{outcome: count(f"Rows {outcome}") for outcome in OUTCOMES},
        "amount": money("Their readable amounts, in the warehouse's currency"),
        **{f"{outcome}_amount": money(f"Amounts {outcome}") for outcome in OUTCOMES},
        "digest": text("SHA-256 of the file's content; for a day of a table, a hash of its rows"),
        "withdrawn": flag("Its rows were removed by `spendgraph withdraw`"),
    },
    key=("source", "file"),
    rules=(f"rows = {' + '.join(OUTCOMES)}",),
)
PUBLISHED = Table(
    "published",
    "The last commit of a night. Read each table at this version and table_as_of.",
    {
        "table_name": text("The table"),
        "version": count("Its Delta version"),
        "table_as_of": day("Its as_of for this night"),
        "revision": count("From 1. `revisions` keeps the earlier ones"),
    },
    NIGHTLY,
    key=("table_name",),
)
REVISIONS = Table(
    "revisions",
    "One row per publication of a night: what decided it. Rows are only ever added.",
    {
        "as_of": day("The night"),
        "revision": count("From 1"),
        "published_at": instant("By the clock"),
        "command": text("run, reissue, backfill or erase"),
        "code_version": text("Of spendgraph"),
        "code_digest": text("SHA-256 of its source"),
        "settings": text("All of them, less secrets, as JSON"),
        "last_delivery": count("The night knew the rows of delivery_log up to this sequence"),
        "tables": Column("map<string,bigint>", "The Delta version of each table"),
    },
    key=("as_of", "revision"),
    record=True,
)
DELIVERY_LOG = Table(
    "delivery_log",
    "One row each time that a file is read or withdrawn. Rows are only ever added.",
    {
        "sequence": count("Shared by the files of one commit, and never lower than before"),
        "logged_at": instant("By the clock"),
        "source": text("The source"),
        "file": POSITION["file"],
        "digest": DELIVERIES.columns["digest"],
        "event": text("read or withdrawn"),
        "rows": count("Rows in, with those that stay from its earlier versions"),
    },
    record=True,
)
RUNS = Table(
    "runs",
    "One row per job and date that a command worked on.",
    {
        "as_of": day("The date built"),
        "job": text("The job"),
        "status": text("succeeded, skipped or failed"),
        "started_at": instant("By the clock"),
        "seconds": number("Shared by the dates built in one pass"),
        "rows": count("Rows written to its first table"),
        "row_counts": Column("map<string,bigint>", "Rows by table; for ingest, by outcome"),
        "models": Column("array<string>", "Models used"),
        "code_version": text("Of spendgraph"),
        "settings_hash": text("Of the settings that the job uses"),
        "message": text("What the job had to say, or why it failed"),
    },
)

ALL = {table.name: table for table in list(globals().values()) if isinstance(table, Table)}
SOURCES = {
    "transactions": PURCHASES,
    **{table.name: table for table in (MERCHANTS, CUSTOMERS, DISTRICTS, PLACES, POSTAL_CODES)},
    **{
        table.name: table
        for table in (CAMPAIGNS, OFFER_EVENTS, CREDIT_OUTCOMES, CREDIT_INDICATORS, ADJUSTMENTS)
    },
    **{table.name: table for table in (MERCHANT_ALIASES, BRANDS)},
}
"""The table that each source fills."""
