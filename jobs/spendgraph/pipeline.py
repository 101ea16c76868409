"""Every job on one page: what it reads, what it writes, and how often.

They are listed in running order, but the books (rewards, then statements) follow the identities.
"""

from functools import partial

from spendgraph import tables as t
from spendgraph.cadence import Cadence
from spendgraph.campaigns import lift, offers, salience, uplift_training
from spendgraph.credit import decisions
from spendgraph.customers import likelihood, profiles
from spendgraph.declare import Job
from spendgraph.kernels.habits import HISTORY_DAYS
from spendgraph.kernels.pacing import Priors
from spendgraph.merchants import features, identity, labels, performance, quarters, watchlist
from spendgraph.merchants.activity import PERIOD_MONTHS
from spendgraph.recommend import weekly
from spendgraph.rewards import entries, redemptions, statements
from spendgraph.settings import Settings

NIGHTLY, WEEKLY, MONTHLY = Cadence


def jobs(s: Settings) -> list[Job]:
    identities = {"identities": t.MERCHANT_IDENTITIES.now()}
    known = {"customers": t.CUSTOMERS.now(), "merchants": t.MERCHANTS.now(), **identities}
    located = known | {"postal_codes": t.POSTAL_CODES.now()}
    last_year = {"purchases": t.PURCHASES.trailing(days=HISTORY_DAYS)}
    versions = {"versions": t.CAMPAIGN_VERSIONS.now()}
    promises = {
        "purchases": t.PURCHASES.to_date(),
        "events": t.OFFER_EVENTS.to_date(),
        "draws": t.CAMPAIGN_DRAWS.earlier(),
        "posted": t.REWARD_ENTRIES.to_date(),
        **versions,
        **identities,
    }
    label_ages = range(0, 3 * s.performance.cutoffs, 3)
    snapshot_ages = [0, *(age + PERIOD_MONTHS for age in label_ages)]
    return [
        Job(
            "merchant_identities",
            partial(
                identity.identities,
                settings=s.identity,
                marketing=s.marketing if s.has_consent else None,
            ),
            reads={
                "purchases": t.PURCHASES.trailing(months=identity.REMEMBERED_MONTHS),
                "customers": t.CUSTOMERS.now(),
                "merchants": t.MERCHANTS.now(),
                "aliases": t.MERCHANT_ALIASES.now(),
                "brands": t.BRANDS.now(),
                "earlier": t.MERCHANT_IDENTITIES.as_it_was(),
            },
            writes=(t.MERCHANT_IDENTITIES,),
            cadence=NIGHTLY,
        ),
        Job(
            "merchant_features",
            partial(features.snapshots, settings=s.merchants, seed=s.seed),
            reads={
                "purchases": t.PURCHASES.trailing(months=2 * PERIOD_MONTHS),
                "districts": t.DISTRICTS.now(),
                "places": t.PLACES.now(),
                **located,
            },
            writes=(t.MERCHANT_FEATURES, t.MERCHANT_EDGES),
            cadence=MONTHLY,
            history_months=PERIOD_MONTHS,
            optional=True,
        ),
        Job(
            "merchant_labels",
            partial(labels.performance_labels),
            reads={
                "before": t.MERCHANT_FEATURES.months_ago([PERIOD_MONTHS]),
                "after": t.PURCHASES.trailing(months=PERIOD_MONTHS),
                "identities_before": t.MERCHANT_IDENTITIES.months_ago([PERIOD_MONTHS]),
                **identities,
            },
            writes=(t.MERCHANT_LABELS,),
            cadence=MONTHLY,
            history_months=2 * PERIOD_MONTHS,
            optional=True,
        ),
        Job(
            "merchant_performance",
            partial(performance.outlook, settings=s.performance, seed=s.seed),
            reads={
                "features": t.MERCHANT_FEATURES.months_ago(snapshot_ages),
                "labels": t.MERCHANT_LABELS.months_ago(label_ages),
                "edges": t.MERCHANT_EDGES.months_ago(snapshot_ages),
            },
            writes=(t.MERCHANT_PERFORMANCE, t.MODEL_METRICS),
            cadence=MONTHLY,
            model="performance",
        ),
        Job(
            "merchant_quarters",
            partial(quarters.quarters),
            reads={"purchases": t.PURCHASES.trailing(months=3), **identities},
            writes=(t.MERCHANT_QUARTERS,),
            cadence=MONTHLY,
            history_months=3,
            optional=True,
        ),
        Job(
            "merchant_watchlist",
            partial(watchlist.watchlist, settings=s.watchlist, seed=s.seed),
            reads={
                "quarters": t.MERCHANT_QUARTERS.months_ago(watchlist.QUARTER_AGES),
                "features": t.MERCHANT_FEATURES.months_ago(watchlist.FEATURE_AGES),
                "last_list": t.MERCHANT_WATCHLIST.as_it_was(before=True),
                **identities,
            },
            writes=(t.MERCHANT_WATCHLIST, t.MODEL_METRICS),
            cadence=MONTHLY,
            model="watchlist",
        ),
        Job(
            "merchant_credit",
            partial(decisions.credit, settings=s.credit, seed=s.seed),
            reads={
                "outcomes": t.CREDIT_OUTCOMES.to_date(),
                "indicators": t.CREDIT_INDICATORS.to_date(),
                "features": t.MERCHANT_FEATURES.months_ago(range(decisions.HISTORY_MONTHS + 1)),
                **identities,
            },
            writes=(t.MERCHANT_CREDIT, t.MODEL_METRICS),
            cadence=MONTHLY,
            needs=("credit_outcomes",),
            model="credit",
        ),
        Job(
            "likelihood_model",
            partial(likelihood.train, marketing=s.marketing, settings=s.likelihood, seed=s.seed),
            reads={"purchases": t.PURCHASES.trailing(days=likelihood.WINDOW_DAYS), **known},
            writes=(t.LIKELIHOOD_MODELS, t.MODEL_METRICS),
            cadence=MONTHLY,
            needs=("consent",),
            model="likelihood",
        ),
        Job(
            "uplift_model",
            partial(uplift_training.train, marketing=s.marketing, seed=s.seed),
            reads={"draws": t.CAMPAIGN_DRAWS.earlier(), **versions, **last_year, **known},
            writes=(t.UPLIFT_MODELS, t.MODEL_METRICS),
            cadence=MONTHLY,
            needs=("consent", "campaigns"),
            model="uplift",
        ),
        Job(
            "rewards",
            partial(entries.entries, settings=s.rewards, timezone=s.timezone),
            reads={"adjustments": t.ADJUSTMENTS.to_date(), **promises},
            writes=(t.REWARD_ENTRIES,),
            cadence=NIGHTLY,
            needs=("campaigns", "offer_events"),
        ),
        Job(
            "statements",
            partial(statements.statements, settings=s.rewards, fees=s.fees),
            reads={
                "entries": t.REWARD_ENTRIES.trailing(months=1),
                "events": t.OFFER_EVENTS.to_date(),
                "billed": t.STATEMENT_LINES.earlier(),
                "merchants": t.MERCHANTS.now(),
                **last_year,
                **versions,
                **identities,
            },
            writes=(t.MERCHANT_STATEMENTS, t.STATEMENT_LINES, t.CUSTOMER_STATEMENTS),
            cadence=MONTHLY,
            needs=("campaigns", "offer_events"),
        ),
        Job(
            "recommendations",
            partial(
                weekly.recommendations, marketing=s.marketing, settings=s.recommend, seed=s.seed
            ),
            reads=last_year | located,
            writes=(t.RECOMMENDATIONS, t.MODEL_METRICS),
            cadence=WEEKLY,
            needs=("consent",),
            model="recommender",
        ),
        Job(
            "profiles",
            partial(
                profiles.profiles,
                marketing=s.marketing,
                open_categories=s.likelihood.open_categories,
                tier_scale=s.offers.tier_scale,
            ),
            reads={"models": t.LIKELIHOOD_MODELS.newest(), **last_year, **located},
            writes=(
                t.PURCHASE_LIKELIHOOD,
                t.CUSTOMER_SEGMENTS,
                t.CUSTOMER_PROFILES,
                t.MERCHANT_CATALOGUE,
            ),
            cadence=NIGHTLY,
            needs=("consent",),
        ),
        Job(
            "redemptions",
            partial(redemptions.redemptions, settings=s.rewards, timezone=s.timezone),
            reads=promises,
            writes=(t.REDEMPTIONS, t.ACCEPTANCE_COUNTS),
            cadence=NIGHTLY,
            needs=("campaigns", "offer_events"),
        ),
        Job(
            "salience",
            partial(
                salience.salience,
                marketing=s.marketing,
                settings=s.offers,
                priors=Priors(**s.pacing.model_dump()),
                fees=s.fees,
                refund_days=s.rewards.refund_days,
                seed=s.seed,
            ),
            reads={
                **versions,
                "catalogue": t.MERCHANT_CATALOGUE.now(),
                "profiles": t.CUSTOMER_PROFILES.now(),
                "segments": t.CUSTOMER_SEGMENTS.now(),
                "likelihoods": t.PURCHASE_LIKELIHOOD.now(),
                "models": t.LIKELIHOOD_MODELS.newest(),
                "uplift_models": t.UPLIFT_MODELS.newest(),
                "events": t.OFFER_EVENTS.to_date(),
                "offer_counts": t.OFFER_COUNTS.earlier(),
                "redemptions": t.REDEMPTIONS.now(),
                **last_year,
                **known,
            },
            writes=(t.CUSTOMER_SALIENCE, t.CAMPAIGN_SALIENCE),
            cadence=NIGHTLY,
            needs=("consent", "campaigns"),
        ),
        Job(
            "offers",
            partial(offers.issue),
            reads={
                "salience": t.CUSTOMER_SALIENCE.now(),
                "earlier_draws": t.CAMPAIGN_DRAWS.earlier(),
                **versions,
            },
            writes=(t.OFFERS, t.CAMPAIGN_DRAWS, t.OFFER_COUNTS),
            cadence=NIGHTLY,
            needs=("consent", "campaigns"),
        ),
        Job(
            "campaign_lift",
            partial(lift.lift, marketing=s.marketing),
            reads={
                "draws": t.CAMPAIGN_DRAWS.earlier(),
                **versions,
                "standings": t.CAMPAIGN_SALIENCE.now(),
                "events": t.OFFER_EVENTS.to_date(),
                "purchases": t.PURCHASES.to_date(),
                **known,
            },
            writes=(t.CAMPAIGN_LIFT,),
            cadence=NIGHTLY,
            needs=("consent", "campaigns"),
        ),
    ]
