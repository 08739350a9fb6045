"""Field types for settings: numbers as users type them, and names of components."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from qladder.agents.plugins import is_plugin

_SUFFIX_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}


def parse_number(value: Any) -> Any:
    """Parse `1e-4`, `200M`, `50_000` or `1,000,000`. Return any other value unchanged."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    text = value.strip().lower().replace("_", "")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) ?([kmbg]?)", text)
    if not match:
        return value
    number = Decimal(match[1]) * _SUFFIX_MULTIPLIERS[match[2]]
    return int(number) if number == int(number) else float(number)


def parse_integer(value: Any) -> Any:
    """Like `parse_number`, but reject `500.000`, whose point may be a thousands separator."""
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", value.strip()):
        digits = value.strip().replace(".", "")
        raise ValueError(f"the point is ambiguous; write {digits} if it separates thousands")
    return parse_number(value)


def _parse_option(value: Any) -> Any:
    return parse_number(value) if isinstance(value, str) else value


def _parse_env_option(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"true": True, "false": False}.get(value.lower(), parse_number(value))


def accept_components(*built_in_names: str) -> AfterValidator:
    """A validator for a setting that names a built-in component or a `module:callable`."""

    def validate_name(name: str) -> str:
        if name not in built_in_names and not is_plugin(name):
            raise ValueError(f"should be {' or '.join([*built_in_names, 'module:callable'])}")
        return name

    return AfterValidator(validate_name)


NonNegativeInt = Annotated[int, BeforeValidator(parse_integer), Field(ge=0, le=10**13)]
PositiveInt = Annotated[NonNegativeInt, Field(ge=1)]
Size = Annotated[PositiveInt, Field(le=16384)]
FiniteFloat = Annotated[float, BeforeValidator(parse_number), Field(allow_inf_nan=False)]
NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
PositiveFloat = Annotated[NonNegativeFloat, Field(gt=0)]
Fraction = Annotated[NonNegativeFloat, Field(le=1)]
Option = Annotated[bool | int | float | str, BeforeValidator(_parse_option)]
EnvOption = Annotated[bool | int | float | str, BeforeValidator(_parse_env_option)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
