"""The [credit] section of the settings file."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from spendgraph.core.section import Section


class CreditSettings(Section):
    """How default probabilities are learned and graded."""

    model: Literal["best", "ensemble", "logistic", "boosting"] = Field(
        default="best",
        description="The model that serves, if it beats the base rate; best is by validation AUC.",
    )
    members: int = Field(default=10, ge=1, le=100, description="SVMs in the ensemble.")
    bag_rows: int = Field(
        default=3000, ge=20, le=10_000, description="The most decisions that one SVM trains on."
    )
    kernel: Literal["rbf", "polynomial"] = Field(default="rbf", description="The SVMs' kernel.")
    scaling: Literal["ranks", "standard"] = Field(
        default="ranks",
        description="Numeric indicators enter as percentile ranks, or as standard scores.",
    )
    clip_deviations: float = Field(
        default=3.0,
        ge=0,
        description="Clip indicators this many standard deviations from their mean; 0 is off.",
    )
    factors: int = Field(
        default=0,
        ge=0,
        le=200,
        description="Give the SVMs this many factors in place of the indicators; 0 is off.",
    )
    min_defaults: int = Field(
        default=30,
        ge=10,
        description="Training needs this many merchants that defaulted, and as many that repaid.",
    )
    max_training_rows: int = Field(
        default=30_000,
        ge=1000,
        description="A longer history is sampled down to this many decisions, and weighted back.",
    )
    grade_bounds: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        default=(0.01, 0.025, 0.05, 0.1, 0.2, 0.4),
        min_length=1,
        max_length=25,
        description="The default probabilities at which grades B, C, D and so on begin.",
    )

    @field_validator("grade_bounds")
    @classmethod
    def _rising(cls, bounds: tuple[float, ...]) -> tuple[float, ...]:
        if list(bounds) != sorted(set(bounds)):
            raise ValueError("each bound must be above the one before it")
        return bounds
