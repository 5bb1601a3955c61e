"""The price list that a user gives `tidegate usage`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from shared.config import source
from shared.config import values as v
from shared.config.document import Document
from shared.config.faults import ConfigError, Fault
from shared.config.nodesets import Provisioning
from shared.config.parts import Section
from tidegate.cli import options

_ANY = "any"
_Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Prices = Annotated[
    dict[Annotated[Literal[Provisioning, "any"], v.Keyword], _Price],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {_ANY: value}),
]
_PROBLEMS = {
    "extra_forbidden": "unknown key; the keys are version, currency, machine_types and nodesets",
    "literal_error": "must be one of standard, spot, preemptible, flex_start, reserved and any",
    "dict_type": "must be a section of names and prices",
}


class Prices(Section):
    version: Annotated[v.Whole, Field(ge=1, le=1)] = 1
    currency: Annotated[str, Field(max_length=10)] = ""
    machine_types: dict[str, _Prices] = Field(default_factory=dict)
    nodesets: dict[str, _Prices] = Field(default_factory=dict)

    def hourly(self, nodeset: str, machine_type: str, provisioning: str) -> float | None:
        for prices in (self.nodesets.get(nodeset, {}), self.machine_types.get(machine_type, {})):
            for key, price in sorted(prices.items(), key=lambda pair: pair[0] == _ANY):
                if key in (provisioning, _ANY):
                    return price
        return None


def read(path: Path) -> Prices:
    document = Document(source.read(str(path), options.download))
    if document.faults or not isinstance(document.data, dict):
        wrong = Fault(
            (), "expected YAML with the key machine_types or nodesets; see `tidegate usage --help`", 1
        )
        raise ConfigError(str(path), document.faults or [wrong])
    try:
        return Prices.model_validate(document.data)
    except ValidationError as error:
        faults = []
        for each in error.errors()[:100]:
            key = tuple(part for part in each["loc"] if part not in ("[key]", _ANY))
            usual = (
                each["msg"] if len(key) < 2 else "must be a price for one hour, such as 0.25, with no symbol"
            )
            faults.append(Fault(key, _PROBLEMS.get(each["type"], usual), document.line_of(key)))
        raise ConfigError(str(path), faults) from None
