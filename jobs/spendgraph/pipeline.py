"""Every job on one page: what it reads, what it writes, and how often.

They are listed in running order, but the books (rewards, then statements) follow the identities.
"""

from functools import partial

from spendgraph import tables as t
from spendgraph.campaigns import lift, offers, salience, uplift_training
from spendgraph.campaigns.customers import Scores
from spendgraph.campaigns.uplift import UpliftModel
from spendgraph.core.cadence import DAY, LONG_AGO, Cadence, month_end
from spendgraph.core.declare import Amendment, Job, Model
from spendgraph.core.shadow import shadow
from spendgraph.credit import decisions
from spendgraph.credit.scorecard import Scorecard
from spendgraph.customers import likelihood, packed, profiles
from spendgraph.customers.model import LikelihoodModel
from spendgraph.kernels.pacing import Priors
from spendgraph.kernels.rfm import HISTORY_DAYS, MONTH_DAYS
from spendgraph.merchants import features, identity, labels, performance, quarters, watchlist
from spendgraph.merchants.activity import PERIOD_MONTHS
from spendgraph.recommend import weekly
from spendgraph.recommend.recommender import Recommender
from spendgraph.rewards import entries, redemptions, statements
from spendgraph.settings import Settings

NIGHTLY, WEEKLY, MONTHLY = Cadence

PERFORMANCE = Model("performance", performance.Outlook, t.MERCHANT_PERFORMANCE, "p_poor")
WATCHLIST = Model("watchlist", watchlist.DeclineModel, t.MERCHANT_WATCHLIST, "p_decline")
CREDIT = Model("credit", Scorecard, t.MERCHANT_CREDIT, "default_probability")
LIKELIHOOD = Model("likelihood", LikelihoodModel, t.PURCHASE_LIKELIHOOD, "likelihood")
UPLIFT = Model("uplift", UpliftModel, t.CUSTOMER_SALIENCE, "uplift")
RECOMMENDER = Model("recommender", Recommender, t.RECOMMENDATIONS, "score")


def jobs(s: Settings) -> list[Job]:
    """The night's own work; then shadow scores, and the accuracy of what was served."""
    scoring = _scoring(s)
    trained = [job.trains for job in scoring if job.trains and job.trains.name in s.models.approval]
    return [*scoring, *(shadow(model, scoring) for model in trained), *_monitoring(s)]


def _scoring(s: Settings) -> list[Job]:
    identities = {"identities": t.MERCHANT_IDENTITIES.now()}
    known = {"customers": t.CUSTOMERS.now(), "merchants": t.MERCHANTS.now(), **identities}
    located = known | {"postal_codes": t.POSTAL_CODES.now()}
    last_year = {"purchases": t.PURCHASES.trailing(days=HISTORY_DAYS)}
    packed_year = last_year | {
        "packed": t.PACKED_PURCHASES.months_ago(range(1, 13)),
        "sellers": t.PACKED_SELLERS.months_ago(range(1, 13)),
    }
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
            "performance_model",
            partial(performance.train, settings=s.performance, seed=s.seed),
            reads={
                "features": t.MERCHANT_FEATURES.months_ago(snapshot_ages),
                "labels": t.MERCHANT_LABELS.months_ago(label_ages),
                "edges": t.MERCHANT_EDGES.months_ago(snapshot_ages),
            },
            writes=(t.MODEL_METRICS,),
            cadence=MONTHLY,
            trains=PERFORMANCE,
        ),
        Job(
            "merchant_performance",
            partial(performance.outlook, settings=s.performance, seed=s.seed),
            reads={
                "features": t.MERCHANT_FEATURES.months_ago([0, PERIOD_MONTHS, 2 * PERIOD_MONTHS]),
                "edges": t.MERCHANT_EDGES.now(),
            },
            uses={"served": PERFORMANCE},
            writes=(t.MERCHANT_PERFORMANCE, t.MODEL_DRIFT),
            cadence=MONTHLY,
            optional=True,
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
            "watchlist_model",
            partial(watchlist.train, settings=s.watchlist, seed=s.seed),
            reads={
                "quarters": t.MERCHANT_QUARTERS.months_ago(
                    watchlist.quarter_ages(watchlist.CUTOFF_AGES[-1])
                ),
                "features": t.MERCHANT_FEATURES.months_ago(
                    watchlist.feature_ages(watchlist.CUTOFF_AGES)
                ),
                **identities,
            },
            writes=(t.MODEL_METRICS,),
            cadence=MONTHLY,
            trains=WATCHLIST,
        ),
        Job(
            "merchant_watchlist",
            partial(watchlist.watchlist, listed_share=s.watchlist.listed_share),
            reads={
                "quarters": t.MERCHANT_QUARTERS.months_ago(watchlist.quarter_ages(0)),
                "features": t.MERCHANT_FEATURES.months_ago(watchlist.feature_ages([0])),
                "last_list": t.MERCHANT_WATCHLIST.as_it_was(before=True),
                **identities,
            },
            uses={"served": WATCHLIST},
            writes=(t.MERCHANT_WATCHLIST, t.MODEL_DRIFT),
            cadence=MONTHLY,
            optional=True,
        ),
        Job(
            "credit_model",
            partial(decisions.train, settings=s.credit, seed=s.seed),
            reads={
                "outcomes": t.CREDIT_OUTCOMES.to_date(),
                "indicators": t.CREDIT_INDICATORS.to_date(),
                "features": t.MERCHANT_FEATURES.months_ago(range(decisions.HISTORY_MONTHS + 1)),
                **identities,
            },
            writes=(t.MODEL_METRICS,),
            cadence=MONTHLY,
            needs=("credit_outcomes",),
            trains=CREDIT,
        ),
        Job(
            "merchant_credit",
            partial(decisions.credit),
            reads={
                "indicators": t.CREDIT_INDICATORS.to_date(),
                "features": t.MERCHANT_FEATURES.now(),
                **identities,
            },
            uses={"served": CREDIT},
            writes=(t.MERCHANT_CREDIT, t.MODEL_DRIFT),
            cadence=MONTHLY,
            needs=("credit_outcomes",),
            optional=True,
        ),
        Job(
            "likelihood_model",
            partial(likelihood.train, marketing=s.marketing, settings=s.likelihood, seed=s.seed),
            reads={"purchases": t.PURCHASES.trailing(days=likelihood.WINDOW_DAYS), **known},
            writes=(t.MODEL_METRICS, t.LIKELIHOOD_MODELS),
            cadence=MONTHLY,
            needs=("consent",),
            trains=LIKELIHOOD,
        ),
        Job(
            "uplift_model",
            partial(uplift_training.train, marketing=s.marketing, seed=s.seed),
            reads={"draws": t.CAMPAIGN_DRAWS.earlier(), **versions, **last_year, **known},
            writes=(t.MODEL_METRICS,),
            cadence=MONTHLY,
            needs=("consent", "campaigns"),
            trains=UPLIFT,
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
            "recommender_model",
            partial(weekly.train, marketing=s.marketing, settings=s.recommend, seed=s.seed),
            reads=last_year | located,
            writes=(t.MODEL_METRICS,),
            cadence=WEEKLY,
            needs=("consent",),
            trains=RECOMMENDER,
        ),
        Job(
            "recommendations",
            partial(
                weekly.recommendations,
                marketing=s.marketing,
                per_customer=s.recommend.per_customer,
                trading_days=s.recommend.trading_days,
                max_brands=s.recommend.max_brands,
            ),
            reads=last_year | located,
            uses={"served": RECOMMENDER},
            writes=(t.RECOMMENDATIONS, t.MODEL_DRIFT),
            amendment=Amendment(
                partial(weekly.follow_consent, marketing=s.marketing),
                source=t.CUSTOMERS,
                aside=t.WITHHELD_RECOMMENDATIONS,
            ),
            cadence=WEEKLY,
            needs=("consent",),
            optional=True,
        ),
        Job(
            "packed_purchases",
            partial(packed.pack),
            reads={"purchases": t.PURCHASES.trailing(months=1)},
            writes=(t.PACKED_PURCHASES, t.PACKED_SELLERS),
            cadence=MONTHLY,
            needs=("consent",),
            history_months=1,
        ),
        Job(
            "profiles",
            partial(
                profiles.profiles,
                marketing=s.marketing,
                open_categories=s.likelihood.open_categories,
                tier_scale=s.offers.tier_scale,
            ),
            reads=packed_year | located,
            groups={"year": packed.Year},
            uses={"served": LIKELIHOOD},
            writes=(
                t.PURCHASE_LIKELIHOOD,
                t.CUSTOMER_SEGMENTS,
                t.CUSTOMER_PROFILES,
                t.PACKED_PROFILES,
                t.MERCHANT_CATALOGUE,
                t.MODEL_DRIFT,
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
                "packed_profiles": t.PACKED_PROFILES.now(),
                "events": t.OFFER_EVENTS.to_date(),
                "offer_counts": t.OFFER_COUNTS.earlier(),
                "redemptions": t.REDEMPTIONS.now(),
                **packed_year,
                **identities,
            },
            groups={"year": packed.Year, "scores": Scores, "funnel": salience.Funnel},
            uses={"likelihood": LIKELIHOOD, "uplift": UPLIFT},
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


def _monitoring(s: Settings) -> list[Job]:
    """At each month end, how the scores that were served turned out."""
    monitor = partial(Job, writes=(t.MODEL_METRICS,), cadence=MONTHLY, optional=True)
    identities = {"identities": t.MERCHANT_IDENTITIES.now()}
    known = {"customers": t.CUSTOMERS.now(), "merchants": t.MERCHANTS.now(), **identities}
    a_period_ago = partial(month_end, months_ago=PERIOD_MONTHS)
    held_out = s.recommend.holdout_days
    return [
        monitor(
            "performance_accuracy",
            partial(performance.served_metrics),
            {
                "scores": t.MERCHANT_PERFORMANCE.as_served(a_period_ago),
                "labels": t.MERCHANT_LABELS.now(),
            },
            about=PERFORMANCE,
        ),
        monitor(
            "watchlist_accuracy",
            partial(watchlist.served_metrics),
            {
                "scores": t.MERCHANT_WATCHLIST.as_served(a_period_ago),
                "quarters": t.MERCHANT_QUARTERS.months_ago(watchlist.quarter_ages(PERIOD_MONTHS)),
                **identities,
            },
            about=WATCHLIST,
        ),
        monitor(
            "credit_accuracy",
            partial(decisions.served_metrics),
            {
                "scores": t.MERCHANT_CREDIT.as_served(
                    lambda _: LONG_AGO, partial(month_end, months_ago=1)
                ),
                "outcomes": t.CREDIT_OUTCOMES.to_date(),
                **identities,
            },
            needs=("credit_outcomes",),
            about=CREDIT,
        ),
        monitor(
            "likelihood_accuracy",
            partial(
                likelihood.served_metrics, marketing=s.marketing, settings=s.likelihood, seed=s.seed
            ),
            {
                "scores": t.PURCHASE_LIKELIHOOD.as_served(lambda day: day - MONTH_DAYS * DAY),
                "catalogue": t.MERCHANT_CATALOGUE.now(),
                "purchases": t.PURCHASES.trailing(days=MONTH_DAYS),
                **known,
            },
            needs=("consent",),
            about=LIKELIHOOD,
        ),
        monitor(
            "recommender_accuracy",
            partial(weekly.served_metrics, marketing=s.marketing, seed=s.seed),
            {
                "scores": t.RECOMMENDATIONS.as_served(
                    lambda day: WEEKLY.as_of(day - held_out * DAY)
                ),
                "purchases": t.PURCHASES.trailing(days=HISTORY_DAYS + held_out),
                **known,
            },
            needs=("consent",),
            about=RECOMMENDER,
        ),
        monitor(
            "uplift_accuracy",
            partial(uplift_training.served_metrics, marketing=s.marketing, seed=s.seed),
            {
                "draws": t.CAMPAIGN_DRAWS.earlier(),
                "versions": t.CAMPAIGN_VERSIONS.now(),
                "purchases": t.PURCHASES.trailing(days=HISTORY_DAYS),
                **known,
            },
            writes=(t.MODEL_METRICS, t.MODEL_DRIFT),
            needs=("consent", "campaigns"),
            uses={"served": UPLIFT},
        ),
    ]
