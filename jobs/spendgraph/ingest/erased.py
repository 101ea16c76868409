"""Keeping erased customers out."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spendgraph.frames import local_frame


@dataclass(frozen=True)
class Erasures:
    key: str
    tokens: dict[str, str]
    """By SHA-256 of the key followed by the customer_id."""


def hide_erased(rows: DataFrame, erasures: Erasures | None, *, keep: bool) -> DataFrame:
    """Rows of erased customers: kept under their tokens, or else dropped."""
    if not erasures or "customer_id" not in rows.columns:
        return rows

    def keyed(column: str) -> Column:
        return F.sha2(F.concat(F.lit(erasures.key), column), 256)

    tokens = local_frame(rows.sparkSession, erasures.tokens.items(), "keyed string, token string")
    rows = rows.join(F.broadcast(tokens), keyed("customer_id") == F.col("keyed"), how="left")
    erased = F.col("token").isNotNull()
    hidden = {"customer_id": F.coalesce("token", "customer_id")}
    if "transaction_id" in rows.columns:  # it may be made from the customer_id
        hidden["transaction_id"] = F.when(erased, keyed("transaction_id")).otherwise(
            F.col("transaction_id")
        )
    return (rows.withColumns(hidden) if keep else rows.where(~erased)).drop(*tokens.columns)
