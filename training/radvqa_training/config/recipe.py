"""A recipe: the typed TOML file that says how a bundle is made."""

import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, JsonValue, StringConstraints, ValidationError, model_validator
from pydantic_core import ErrorDetails

from radvqa.bundle.tasks import ANY_DOMAIN, Constraint
from radvqa.errors import InvalidInputError, NotFoundError
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.utils.tables import read_text
from radvqa_training.config.base import Settings
from radvqa_training.config.curation import CurationSettings
from radvqa_training.config.networks import NetworkSettings
from radvqa_training.config.questions import QuestionSettings
from radvqa_training.config.stages import (
    CalibrationSettings,
    ExportSettings,
    FoldSettings,
    IndexSettings,
    RetrievalSettings,
)
from radvqa_training.config.tasks import DomainSettings, TaskSettings

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
DEFAULT_TASKS_FILE = Path(__file__).with_name("default_tasks.toml")

NetworkName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]  # It is part of file names.
Table = dict[str, Any]


class Recipe(Settings):
    description: str = ""
    licence: str = ""
    seed: int = Field(0, ge=0, lt=2**32)
    redistributable_only: bool = False
    preprocessing: Preprocessing = Preprocessing()
    curation: CurationSettings = CurationSettings()
    folds: FoldSettings = FoldSettings()
    tasks: dict[str, TaskSettings]
    domains: dict[str, DomainSettings]
    constraints: tuple[Constraint, ...]
    networks: dict[NetworkName, NetworkSettings] = Field(min_length=1)
    questions: QuestionSettings = QuestionSettings()
    export: ExportSettings = ExportSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    index: IndexSettings = IndexSettings()
    calibration: CalibrationSettings = CalibrationSettings()

    @property
    def topics(self) -> list[str]:
        """The tasks that a network lists, and the laterality tasks that read those."""
        listed = {topic for network in self.networks.values() for topic in network.topics}
        return [name for name, task in self.tasks.items() if (task.source_task or name) in listed]

    @property
    def served_networks(self) -> dict[str, NetworkSettings]:
        """The networks that are exported: all but the teachers."""
        teachers = {network.teacher for network in self.networks.values()}
        return {name: network for name, network in self.networks.items() if name not in teachers}

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        for message in chain(self._find_undeclared_names(), self._find_conflicts()):
            raise ValueError(message)
        return self

    def _find_undeclared_names(self) -> Iterator[str]:
        networks, tasks = self.networks.values(), self.tasks.values()
        used_tasks = [task.source_task for task in tasks] + [
            *(topic for network in networks for topic in (*network.topics, *network.loss.weights)),
            *(topic for network in networks for topic in network.loss.balanced or ()),
            *(side.task for rule in self.constraints for side in (rule.condition, rule.target)),
        ]
        used_domains = [name for task in tasks for name in task.list_all_domains()]
        used_domains += [name for network in networks for name in network.domains]
        for kind, used, declared in (
            ("task", used_tasks, [*self.tasks]),
            ("domain", used_domains, [*self.domains, ANY_DOMAIN]),
            ("network", [network.teacher for network in networks], [*self.networks]),
        ):
            for name in used:
                if name and name not in declared:
                    yield f"the {kind} '{name}' is not declared; the recipe has: {', '.join(declared)}"

    def _find_conflicts(self) -> Iterator[str]:
        claims: Counter[tuple[str, str]] = Counter()
        for name, network in self.networks.items():
            types = {self.tasks[topic].type for topic in network.topics}
            if network.bilateral and "retrieval_ranked" not in types:
                yield f"the network '{name}' is bilateral, so its topics must hold a retrieval_ranked task"
            if "laterality" in types:
                yield f"the network '{name}' lists a laterality task, which its source_task's network serves"
            if (network.rounds or self.folds.rounds) > self.folds.count:
                yield "there cannot be more rounds than folds"
            if network.teacher and self.networks[network.teacher].teacher:
                yield f"the teacher of the network '{name}' cannot have a teacher"
            if name in self.served_networks:
                for topic in network.topics:  # Only a multiclass task can change network with the domain.
                    domains = network.domains if self.tasks[topic].type == "multiclass" else ()
                    claims.update((topic, domain) for domain in domains or [ANY_DOMAIN])
        for (topic, _), count in claims.items():
            if count > 1:
                yield f"the topic '{topic}' is listed twice; give each topic to one network in each domain"


def load_recipe(source: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load a built-in recipe by name, or a file by path. Each override is `a.b=value`."""
    table = _merge_tables(_read_table(DEFAULT_TASKS_FILE), _read_table(_find_recipe(source, Path())))
    for override in overrides:
        _apply_override(table, override)
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        lines = [f"The recipe {source} is not valid:", *map(_describe_error, error.errors())]
        raise InvalidInputError("bad_recipe", "\n".join(lines)) from error


def dump_portable(
    settings: BaseModel, exclude: set[str] | None = None, exclude_defaults: bool = False
) -> dict[str, JsonValue]:
    """Return settings as JSON that is the same on every machine: a path is reduced to its last part."""

    def strip_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strip_paths(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strip_paths, value))
        if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute()):
            return Path(value).name
        return value

    return dict(strip_paths(settings.model_dump(exclude=exclude, exclude_defaults=exclude_defaults)))


def _find_recipe(source: str, base_directory: Path) -> Path:
    built_in = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}
    path = built_in.get(source, base_directory / source)
    if not path.is_file():
        raise NotFoundError(
            "no_such_recipe",
            f"There is no recipe '{source}'. Give a TOML file, or one of: {', '.join(built_in)}.",
        )
    return path


def _read_table(path: Path, descendants: tuple[Path, ...] = ()) -> Table:
    if path.resolve() in descendants:
        raise InvalidInputError(
            "bad_recipe", f"The recipe {path} extends itself. Break the cycle of `extends` keys."
        )
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError("bad_recipe", f"The recipe {path} is not valid TOML: {error}.") from error
    if "extends" not in table:
        return table
    parent = _find_recipe(str(table.pop("extends")), path.parent)
    return _merge_tables(_read_table(parent, (*descendants, path.resolve())), table)


def _merge_tables(base: Table, changes: Table) -> Table:
    return base | {
        key: _merge_tables(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _apply_override(table: Table, override: str) -> None:
    key, separator, text = (part.strip() for part in override.partition("="))
    *parents, leaf = key.split(".")
    if not separator or not leaf:
        raise InvalidInputError(
            "bad_recipe", f"--set takes key=value, as in folds.rounds=5; it got '{override}'."
        )
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InvalidInputError("bad_recipe", f"Cannot set '{key}': '{parent}' is a value, not a table.")
    if not text:
        if table.pop(leaf, None) is None:
            raise InvalidInputError("bad_recipe", f"Cannot remove '{key}': the recipe does not set it.")
        return
    try:
        table[leaf] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        table[leaf] = text  # A shell strips the quotes from a string.


def _describe_error(error: ErrorDetails) -> str:
    location, message = error["loc"], error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        schema = Recipe.model_json_schema()
        keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
        matches = get_close_matches(str(location[-1]), keys - {location[-1]}, n=1, cutoff=0.75)
        message = "unknown key" + (f"; did you mean '{matches[0]}'?" if matches else " in this table")
    return f"  {'.'.join(map(str, location))}: {message}" if location else f"  {message}"
