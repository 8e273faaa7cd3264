"""The base of everything that users write in YAML."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

Item = TypeVar("Item")


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Listed = Annotated[tuple[Item, ...], BeforeValidator(listed)]  # one item needs no brackets


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )
