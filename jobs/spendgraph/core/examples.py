"""A model's training examples, whose features stay on the executors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from spendgraph.core.blocks import Blocks, Kernel


@dataclass(frozen=True)
class Examples:
    """The driver holds only `index`, and chooses examples by taking rows of it."""

    blocks: Blocks
    index: pd.DataFrame
    """A few columns of every example, in the order of `example`, which is its unique id."""
    columns: list[str]
    """All the columns that have a value in some example."""

    @classmethod
    def of(cls, source: Blocks, kernel: Kernel[pd.DataFrame], indexed: Sequence[str]) -> Examples:
        """The kernel makes a block's examples. The `indexed` columns go to the driver."""
        names = ["example", *indexed]

        def made(**tables: pa.Table) -> dict[str, pa.Table]:
            rows = kernel(**tables)
            return {"rows": pa.Table.from_pandas(rows, preserve_index=False)} if len(rows) else {}

        def summary(rows: pa.Table) -> tuple[pd.DataFrame, pd.Series]:
            filled = {name: rows[name].null_count < len(rows) for name in rows.column_names}
            return rows.select(names).to_pandas(), pd.Series(filled)

        blocks = source.transform(made).cache()
        if not (summaries := blocks.collect(summary)):
            return cls(blocks, pd.DataFrame(columns=names), [])
        parts, filled = zip(*summaries, strict=True)
        index = pd.concat(parts).sort_values("example", ignore_index=True)
        is_filled = pd.DataFrame(filled).any()
        return cls(blocks, index, list(is_filled.index[is_filled]))

    def select(self, chosen: pd.DataFrame) -> Blocks:
        """The chosen examples, each with `row`: its position in `chosen`."""
        ids = pd.Index(chosen["example"])

        def numbered(rows: pa.Table) -> dict[str, pa.Table]:
            row = ids.get_indexer(rows["example"].to_pandas())
            kept = rows.append_column("row", [row]).filter(row >= 0)
            return {"rows": kept} if len(kept) else {}

        return self.blocks.transform(numbered)

    def apply[T](self, chosen: pd.DataFrame, function: Callable[[pd.DataFrame], T]) -> T:
        """function(one or more chosen examples, in their order), computed on one executor."""
        (result,) = (
            self.select(chosen)
            .merged()
            .collect(lambda rows: function(rows.sort_by("row").drop_columns("row").to_pandas()))
        )
        return result
