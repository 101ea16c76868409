"""The `[recommend]` section of the settings file."""

from typing import Literal

from pydantic import Field

from spendgraph.core.section import Section


class RecommendSettings(Section):
    """Which brands to suggest to each customer."""

    model: Literal["best", "popularity", "graph", "neumf"] = Field(
        default="best",
        description="`best` serves the winner of a time split. A named model serves even if it "
        "loses, provided that there is enough history to train it.",
    )
    per_customer: int = Field(default=10, ge=1, le=100, description="Brands for each customer.")
    trading_days: int = Field(
        default=90,
        ge=1,
        le=365,
        description="A merchant is still trading if it sold within these days.",
    )
    min_purchases: int = Field(
        default=2,
        ge=1,
        description="Customers with fewer purchases in the year get local popularity.",
    )
    holdout_days: int = Field(
        default=60,
        ge=1,
        le=180,
        description="The latest days, on which models are compared; at most a quarter of the "
        "history.",
    )
    max_training_customers: int = Field(
        default=200_000,
        ge=100,
        description="Above this, models learn from a hashed sample of customers.",
    )
    max_brands: int = Field(
        default=100_000,
        ge=100,
        description="Only so many of the busiest brands are learnt from and suggested. Every "
        "worker holds about a kilobyte for each.",
    )
    try_neumf: bool = Field(
        default=False,
        description="Add NeuMF to the candidates for `best`. Needs the `neural` extra.",
    )
    neumf_information: Literal["none", "customer", "store", "both"] = Field(
        default="both",
        description="What NeuMF sees beside ids: gender and age band, category and district.",
    )
    neumf_negatives: int = Field(
        default=4,
        ge=1,
        le=20,
        description="Unvisited merchants drawn for each visited one, each epoch.",
    )
    neumf_factors: int = Field(
        default=16,
        ge=2,
        le=128,
        description="Width of GMF and of the last of the MLP's three layers.",
    )
    neumf_pretrain: bool = Field(
        default=True,
        description="Train GMF and MLP apart with Adam, then join and fine-tune with SGD.",
    )
