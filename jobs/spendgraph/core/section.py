"""What every section of the settings file has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Typed and read-only. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
