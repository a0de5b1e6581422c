"""Recipes: TOML files that say what to train, on what, and how."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from ..io.errors import naming
from ..io.text import open_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SHIPPED = Path(__file__).parents[1] / "recipes"
_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
LOCATIONS = ("path", "images", "masks")  # the keys of [data] that say where it is
_DATA_PATHS = {f"data.{key}" for key in LOCATIONS}
_PATHS = {*_DATA_PATHS, "training.start_from"}  # in a file, relative to that file
# A table's other keys are arguments of what these name. Every source takes `data.crop`.
_CHOICES = {"network.name": None, "data.source": "folder"}
_ALTERNATIVES = {
    "training.steps": ["training.epochs"],
    "training.epochs": ["training.steps"],
    "data.path": ["data.images", "data.masks"],
    "data.images": ["data.path"],
    "data.masks": ["data.path"],
}

Share = Annotated[float, Field(gt=0, le=1)]
Model = TypeVar("Model", bound=BaseModel)


class Loss(BaseModel):
    model_config = _STRICT

    name: Literal["ce", "tl", "ftl", "mtl", "mftl"] = "mtl"
    class_weights: Literal["equal", "inverse_frequency"] = "equal"
    alpha: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 0.9
    gamma: PositiveFloat = 1.3  # of the focal losses
    per_image: bool = False
    include_background: bool = False  # with several outputs; a single output is the target alone
    cross_entropy: NonNegativeFloat = 0.0  # weight of a cross-entropy added to a Tversky loss
    fade: Share | None = None  # share of the run over which that weight falls to zero

    @pydantic.model_validator(mode="after")
    def _bounded_index(self) -> "Loss":
        if self.name in ("mtl", "mftl") and self.alpha > self.beta:
            raise ValueError(f"{self.name} needs alpha <= beta, not {self.alpha} and {self.beta}")
        return self


class Optimizer(BaseModel):
    model_config = _STRICT

    name: Literal["sgd", "adam", "adamw"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0  # L2 for sgd and adam, decoupled for adamw
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9  # Adam's beta1
    schedule: Literal["constant", "poly", "cosine"] = "constant"
    warmup: Share | None = None  # share of the run
    clip_norm: PositiveFloat | None = None


class Training(BaseModel):
    model_config = _STRICT

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    batch_size: PositiveInt = 8  # over all ranks together
    validate_every: PositiveInt | None = None  # steps; None is once an epoch
    keep: Literal["loss", "recall", "precision", "f1", "f3", "iou"] = "loss"
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    workers: NonNegativeInt | None = None
    seed: NonNegativeInt = 0
    start_from: Path | None = None  # a run or checkpoint whose weights to fine-tune

    @pydantic.model_validator(mode="after")
    def _one_budget(self) -> "Training":
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self


class Contacts(BaseModel):
    model_config = _STRICT

    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None  # of those that `segment` lists


class Recipe(BaseModel):
    """`network` holds a `name` and that network's arguments; `data`, a `source` and its arguments."""

    model_config = _STRICT

    format: Literal[1] = 1
    network: dict[str, Any] = {}
    data: dict[str, Any] = {}
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    training: Training
    contacts: Contacts = Contacts()

    def continuing(self, former: Mapping[str, Mapping[str, Any]]) -> "Recipe":
        """This recipe for a run that began under `former` defaults. Its network is bounded as it was."""
        data, network = ({**former.get(table, {})} for table in ("data", "network"))
        return self.model_copy(update={"data": data | self.data, "network": self.network | network})


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a shipped recipe by name, or a TOML file. `overrides` is like `{"training.steps": 100}`."""
    tables: dict[str, Any] = {}
    for key, value in _overridden(_read(recipe, Path(), ()), overrides or {}).items():
        table, _, name = key.partition(".")
        if table == "network" and value == "default":  # undoes a setting of the recipe that this one extends
            continue
        place = tables.setdefault(table, {}) if name else tables
        if not isinstance(place, dict):
            raise ValueError(f"{table} must be a table, not {place!r}")
        place[name or table] = None if value == "none" else value
    return _validate(Recipe, tables, "")


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split `table.key=value`. The value is TOML, and a string needs no quotes."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise ValueError(f"--set takes TABLE.KEY=VALUE, not {setting!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), {"true": True, "false": False, "none": None}.get(
            text.strip().lower(), text.strip()
        )


def checked_arguments(function: Callable[..., Any], options: Mapping[str, Any], table: str) -> dict[str, Any]:
    """A recipe's table checked against `function`'s signature, with the defaults filled in."""
    fields: dict[str, Any] = {
        name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
    }
    # A name or a path may be all digits, which TOML reads as a number.
    textual = {name for name, (kind, _) in fields.items() if {str, Path} & {kind, *get_args(kind)}}
    options = {
        key: str(value) if key in textual and type(value) in (int, float) else value
        for key, value in options.items()
    }
    return dict(_validate(pydantic.create_model(table, __config__=_STRICT, **fields), options, f"{table}."))


def flatten(tables: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`, one level deep."""
    flat: dict[str, Any] = {}
    for table, content in tables.items():
        if isinstance(content, dict):
            flat |= {f"{table}.{key}": value for key, value in content.items()}
        else:
            flat[table] = content
    return flat


def _read(recipe: str | Path, folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = shipped.get(str(recipe), folder / recipe)
    if not path.is_file():
        raise FileNotFoundError(f"{recipe} is neither a file nor a shipped recipe ({', '.join(shipped)})")
    if path.resolve() in children:
        raise ValueError(f"{path} extends itself")
    with naming(path), open_text(path) as file:
        try:
            settings = flatten(tomllib.loads(file.read()))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = (
                ". Put a Windows path in single quotes"
                if re.search(r"Unescaped|hex value", str(error))
                else ""
            )
            raise ValueError(f"not TOML: {error}{hint}") from error
    for key in _PATHS & settings.keys():
        if settings[key] != "none":
            settings[key] = str(path.parent / Path(str(settings[key])).expanduser())
    if "extends" not in settings:
        return settings
    return _overridden(
        _read(str(settings.pop("extends")), path.parent, (*children, path.resolve())), settings
    )


def _overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`overrides` on top of `settings`, less those settings that no longer apply."""
    if _DATA_PATHS & overrides.keys() and settings.get("data.source", "folder") not in ("folder", "records"):
        overrides = {"data.source": "folder", **overrides}
    replaced = {other for key in overrides for other in _ALTERNATIVES.get(key, ())}
    for choice, default in _CHOICES.items():
        if choice in overrides and overrides[choice] != settings.get(choice, default):
            table = choice.partition(".")[0]
            replaced |= {key for key in settings if key.startswith(f"{table}.") and key != "data.crop"}
    return {key: value for key, value in settings.items() if key not in replaced} | dict(overrides)


def _validate(model: type[Model], values: Mapping[str, Any], prefix: str) -> Model:
    try:
        # Strict JSON mode takes a list for a tuple and a string for a path, but never "8" or true for 8.
        return model.model_validate_json(json.dumps(values, default=str), strict=True)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = prefix + ".".join(map(str, problem["loc"]))
        message = {
            "extra_forbidden": f"{key} is not a setting",
            "missing": f"{key} is missing",
            "value_error": f"{key}: {problem['msg'].removeprefix('Value error, ')}",
        }.get(problem["type"], f"{key} = {problem['input']!r}: {problem['msg'].removeprefix('Input ')}")
        raise ValueError(f"recipe: {message}") from None
