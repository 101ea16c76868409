"""The settings file, typed and validated. docs/settings.md is generated from here."""

import codecs
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from spendgraph.core import mcc
from spendgraph.core.errors import UserError
from spendgraph.core.section import Section
from spendgraph.credit.settings import CreditSettings
from spendgraph.ingest.sources import SOURCES
from spendgraph.recommend.settings import RecommendSettings


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        raise ValueError("not a time zone; write one like America/Toronto") from None


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("not an encoding; try latin-1, cp1252 or utf-16") from None


def _dotted(table: dict[str, Any]) -> dict[str, str]:
    """TOML reads an unquoted spark.master as nested tables."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": text for inner, text in _dotted(value).items()}
        else:
            flat[key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


MOST_VACUUM_DAYS = 3650
Codes = list[Annotated[str, Field(pattern=r"^\d{1,4}(-\d{1,4})?$", coerce_numbers_to_str=True)]]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
FeatureSet = Literal["merchant", "revenue", "customer", "network", "movement", "node2vec"]


def doc(default: Any, description: str) -> Any:
    return Field(default, description=description)


class Source(Section):
    path: str | None = doc(None, "A file, folder or pattern, or a Delta table; any Hadoop URI")
    table: str | None = doc(None, "A catalog table, instead of path")
    columns: dict[str, str | list[str]] = doc({}, "Your header, or headers, for each column")
    encoding: Annotated[str, AfterValidator(_known_encoding)] = doc("utf-8", "Of text files")
    date_format: str | None = doc(None, "Such as dd/MM/yyyy; needed where the data is ambiguous")
    decimal: Literal[".", ","] | None = doc(None, "The decimal mark; the same holds")
    format: Literal["csv", "json", "parquet", "orc", "xlsx", "xls"] | None = doc(
        None, "Where the files' endings don't say"
    )
    header: list[str] = doc([], "The names of the columns, for files with no header")
    ignore_columns: list[str] = doc([], "Headers that are not to be taken for any of ours")
    negative: Literal["refund", "purchase"] | None = doc(None, "What a negative amount is")
    minor_units: bool = doc(False, "Amounts are in cents, or the currency's own smallest unit")
    rolling: bool = doc(False, "A changed file adds its rows, instead of replacing its days")
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = doc(
        None, "Of times with no zone, where that is not the warehouse's"
    )
    reread_days: Count = doc(14, "The trailing window of a dated table source")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == bool(self.table):
            raise ValueError("give either path or table")
        if self.date_format and not re.fullmatch(r"(?=.*d)(?=.*M)(?=.*y)[^%DY]*", self.date_format):
            raise ValueError("write date_format with d, M and y, like dd/MM/yyyy")
        return self


class FeedSettings(Section):
    currency: str | None = doc(None, "Transactions in any other currency are excluded")
    settled_statuses: list[str] = doc([], "Your own statuses of transactions that count")
    excluded_statuses: list[str] = doc([], "Your own statuses of transactions that don't")
    refund_statuses: list[str] = doc([], "Your own statuses of refunds")
    reversed_statuses: list[str] = doc([], "Your own statuses of rows that cancel an earlier one")
    duplicate_days: Count = doc(90, "A transaction_id can repeat a row that is this many days away")
    max_bad_share: Share = doc(0.01, "More bad rows than this in a delivery fail the run")
    min_share: Share = doc(0.6, "A day with no more than this share of its usual rows is blocked")
    min_expected_rows: Count = doc(500, "Feeds that are usually smaller are not checked")


class IdentitySettings(Section):
    match_names: bool = doc(True, "false: only your own brands and aliases group merchants")


class MerchantSettings(Section):
    min_purchases_per_month: Amount = doc(10, "On average over the period, to be eligible")
    excluded_mccs: Codes = doc(mcc.NON_DISCRETIONARY, "Non-discretionary codes, never eligible")
    min_mcc_share: Share = doc(0, "An MCC must hold more than this share of the merchants")
    min_district_merchants: Count = doc(1, "A district must hold this many")
    min_peers: Count = doc(15, "The smallest group of peers")
    max_merchants_per_customer: Count = doc(500, "Accounts with more make no edges")
    edge_length: Literal["inverse", "weight", "hops"] = doc("inverse", "Given its weight")
    diversity_by: Literal["category", "mcc"] = doc("category", "Of category_diversity")
    exact_vertices: Count = doc(5000, "Path measures are exact up to this many merchants")
    sampled_sources: Annotated[int, Field(ge=16)] = doc(1000, "Sources of paths in larger graphs")
    places_radius_km: Positive = doc(0.2, "Places this near a merchant are counted")


class Node2vecSettings(Section):
    dimensions: Count = doc(128, "Of each vector")
    p: Positive = doc(1.3, "Return parameter")
    q: Positive = doc(1.2, "In-out parameter")
    walks: Count = doc(10, "From each merchant")
    walk_length: Count = doc(80, "Steps")
    window: Count = doc(10, "Steps either side that count as context")


class PerformanceSettings(Section):
    features: Annotated[list[FeatureSet], Field(min_length=1)] = doc(
        ["merchant", "revenue", "customer", "network", "movement"], "Sets that the forest sees"
    )
    cutoffs: Annotated[int, Field(ge=3)] = doc(9, "Past snapshots to learn from, 3 months apart")
    trees: Count = doc(150, "In the forest")
    max_depth: Annotated[int, Field(ge=1, le=14)] = doc(7, "Of each tree")
    max_training_rows: Count = doc(100_000, "More are sampled")
    node2vec: Node2vecSettings = Node2vecSettings()


class WatchlistSettings(Section):
    listed_share: Share = doc(0.1, "This share of outlets, the likeliest to decline, is listed")
    trees: Count = doc(150, "In the forest")
    max_training_rows: Count = doc(30_000, "More are sampled")


class SharingSettings(Section):
    min_customers: Count = doc(5, "Merchants with fewer are not exported")
    max_r2: Share = doc(0.1, "How well an export may reveal log revenue or log customers")


class MarketingSettings(Section):
    consent: Literal["required", "assume"] = doc(
        "required", "assume: everyone but those whose marketing_consent is false"
    )
    sensitive_mccs: Codes = doc(mcc.SENSITIVE, "Purchases that marketing never sees")
    sensitive_categories: list[str] | None = doc(None, "The same; required if there are no MCCs")

    @property
    def sensitive(self) -> dict[str, list[str]]:
        """A row is sensitive if either of these columns, in lower case, has one of its values."""
        categories = [category.lower() for category in self.sensitive_categories or []]
        return {"mcc": mcc.expand(self.sensitive_mccs), "category": categories}

    def is_sensitive(self, row: Mapping[str, Any]) -> bool:
        return any(str(row[column]).lower() in values for column, values in self.sensitive.items())


class LikelihoodSettings(Section):
    features: Literal["habits", "paper"] = doc("habits", "paper: months, purchases and spend")
    demographics: bool = doc(False, "Let the forest see age, income, gender and so on")
    open_categories: int = doc(20, "The commonest categories are scored for non-buyers too")
    trees: Count = doc(40, "In the forest")
    max_depth: Annotated[int, Field(ge=1, le=14)] = doc(9, "Of each tree")
    max_training_customers: Count = doc(15_000, "More are sampled")
    max_training_rows: Count = doc(300_000, "More are sampled")


class Weights(Section):
    likelihood: Amount = doc(0.2, "Weights are rescaled to sum to 1")
    proximity: Amount = doc(0.2, "As above")
    activity: Amount = doc(0.2, "As above")
    loyalty: Amount = doc(0.2, "As above")
    fitness: Amount = doc(0.2, "As above")


class OfferSettings(Section):
    per_customer: Count = doc(5, "Offers a night")
    candidates: Count = doc(20, "Campaigns kept for each customer in customer_salience")
    holdout: Annotated[float, Field(ge=0, lt=1)] = doc(0.1, "Where a campaign states none")
    loyal_share: Share = doc(0.6, "From this share of a category, a customer is loyal")
    shared_share: Share = doc(0.1, "Below this share, a competitor's")
    loyalty_by: Literal["count", "amount"] = doc("count", "What those shares are of")
    tier_scale: Literal["log", "linear"] = doc("log", "On which tiers are clustered")
    kappa_km: Positive = doc(10, "Proximity falls by a factor of e over this distance")
    online_proximity: Share = doc(0.5, "The proximity of an online merchant")
    activity_alpha: Share = doc(0.5, "Weight of counts against amounts in activity")
    loyalty_alpha: Share = doc(0.5, "The same in loyalty")
    user_weight: Share = doc(0.7, "Of user_salience against the campaign's")
    uplift_weight: Share = doc(0.5, "Of uplift against user_salience, once it has earned its place")
    weights: Weights = Weights()


class PacingSettings(Section):
    impressions_per_offer: Positive = doc(0.3, "Assumed until a campaign's own data says more")
    acceptances_per_impression: Positive = doc(0.04, "As above")
    redemptions_per_acceptance: Annotated[float, Field(gt=0, lt=1)] = doc(0.35, "As above")
    days_to_redeem: Positive = doc(7, "As above")
    late_days: Annotated[int, Field(ge=0)] = doc(3, "Purchases may arrive this late")


class FeeSettings(Section):
    subscription: Amount = doc(0, "For each month in which a merchant has a campaign")
    impression: Amount = doc(0, "For each impression")
    redemption: Amount = doc(0, "For each redemption")


class RewardSettings(Section):
    since: date | None = doc(
        None, "Nothing earlier is paid or billed. Unset: the first run's month"
    )
    refund_days: Count = doc(90, "A refund can return a purchase that is this many days old")


ModelName = Literal["performance", "watchlist", "likelihood", "credit", "recommender", "uplift"]


class ModelSettings(Section):
    approval: list[ModelName] = doc([], "A new one of these serves only once it is approved")
    mlflow_uri: str | None = doc(None, "Log each training there. Unset: $MLFLOW_TRACKING_URI")


class UpkeepSettings(Section):
    keep_days: Count | None = doc(None, "Older customer scores and weekday identities are deleted")
    vacuum_days: Annotated[int, Field(ge=1, le=MOST_VACUUM_DAYS)] = doc(
        7, "Replaced files are kept this long"
    )


class Settings(Section):
    warehouse: str = Field(min_length=1, description="A folder or any Hadoop URI")
    timezone: Annotated[str, AfterValidator(_known_zone)] = doc("UTC", "Business days are cut here")
    seed: Annotated[int, Field(ge=0, lt=2**31)] = doc(0, "Of every random choice")
    key_file: str = doc("spendgraph.key", "Secret for erasures and recipients; made on first use")
    categories: dict[str, Codes] = doc({}, 'Your own groups of MCCs: pets = ["0742", "5995"]')
    spark: Annotated[dict[str, str], BeforeValidator(_dotted)] = doc({}, "Any Spark setting")
    sources: dict[str, Source]
    feed: FeedSettings = FeedSettings()
    identity: IdentitySettings = IdentitySettings()
    merchants: MerchantSettings = MerchantSettings()
    performance: PerformanceSettings = PerformanceSettings()
    watchlist: WatchlistSettings = WatchlistSettings()
    sharing: SharingSettings = SharingSettings()
    credit: CreditSettings = CreditSettings()
    marketing: MarketingSettings = MarketingSettings()
    likelihood: LikelihoodSettings = LikelihoodSettings()
    recommend: RecommendSettings = RecommendSettings()
    offers: OfferSettings = OfferSettings()
    pacing: PacingSettings = PacingSettings()
    rewards: RewardSettings = RewardSettings()
    fees: FeeSettings = FeeSettings()
    models: ModelSettings = ModelSettings()
    upkeep: UpkeepSettings = UpkeepSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, source in self.sources.items():
            if name not in SOURCES:
                raise ValueError(_unknown(f"source sources.{name}", name, list(SOURCES)))
            known = list(SOURCES[name].kinds)
            for column in sorted(source.columns.keys() - set(known)):
                raise ValueError(_unknown(f"column sources.{name}.columns.{column}", column, known))
        if "transactions" not in self.sources:
            raise ValueError("[sources.transactions] is required")
        if self.offers.shared_share > self.offers.loyal_share:
            raise ValueError("offers.shared_share is above offers.loyal_share")
        if not any(self.offers.weights.model_dump().values()):
            raise ValueError("offers.weights are all 0")
        return self

    @property
    def has_consent(self) -> bool:
        """Whether there can be anyone to market to."""
        return self.marketing.consent == "assume" or "customers" in self.sources


def _unknown(what: str, name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"unknown {what}; " + (
        f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
    )


def _describe(error: Any) -> str:
    where = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        section: Any = Settings
        for name in error["loc"][:-1]:
            is_table = get_args(section)
            section = is_table[1] if is_table else section.model_fields[name].annotation
        return _unknown(f"setting {where}", error["loc"][-1], list(section.model_fields))
    if error["type"] == "missing":
        return f"the setting {where} is required"
    return f"{where}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")


def is_uri(location: str) -> bool:
    return bool(re.match(r"\w[\w+.-]+:/", location))


def escape_pattern(path: str) -> str:
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def load(file: Path) -> Settings:
    """Read a settings file. Relative paths start at its folder."""
    try:
        settings = Settings(**tomllib.loads(file.read_text("utf-8-sig")))
    except OSError as error:
        raise UserError(f"Can't read the settings file {file}: {error.strerror}.") from None
    except ValidationError as error:
        raise UserError("\n".join(f"{file}: {_describe(e)}" for e in error.errors()[:2])) from None
    except ValueError as error:
        raise UserError(f"{file} is not valid TOML: {error}.") from None

    def anchored(path: str, folder: str = str(file.resolve().parent)) -> str:
        if is_uri(path):
            return path.rstrip("/")
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))

    pattern_folder = escape_pattern(str(file.resolve().parent))
    sources = {
        name: source.model_copy(update={"path": anchored(source.path, pattern_folder)})
        for name, source in settings.sources.items()
        if source.path
    }
    return settings.model_copy(
        update={
            "warehouse": anchored(settings.warehouse),
            "key_file": anchored(settings.key_file),
            "sources": settings.sources | sources,
        }
    )
