"""The base of everything that users write in YAML."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

Item = TypeVar("Item")


def listed(value: Any) -> Any:
    """Returns a list or a tuple as it is, and any other value as a list of that one item."""
    return value if isinstance(value, list | tuple) else [value]


Listed = Annotated[tuple[Item, ...], BeforeValidator(listed)]  # in YAML, one item needs no brackets


class Section(BaseModel):
    """A mapping in a YAML file. It refuses unknown keys and numbers that are not finite, and cannot be changed."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )
