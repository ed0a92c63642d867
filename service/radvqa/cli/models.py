"""`radvqa models`: the registry's commands."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from radvqa.cli.options import JsonOption, ModelOption, RegistryOption
from radvqa.cli.output import create_progress_bar, print_json, print_note, print_table, print_unused_columns
from radvqa.errors import CorruptBundleError
from radvqa.utils.text import escape_control_characters

if TYPE_CHECKING:
    from radvqa.registry import Registry, Version

app = typer.Typer(help="List, verify, promote, move and delete model versions.", no_args_is_help=True)

MAX_LISTED_LABELS = 20
VERSION_HELP = "name:number, a name (its newest version) or an alias."
VersionArgument = Annotated[str, typer.Argument(metavar="VERSION", help=VERSION_HELP)]
AliasName = Literal["production", "canary", "shadow"]
AliasArgument = Annotated[AliasName, typer.Argument(metavar="ALIAS", help="production, canary or shadow.")]


@app.command("list")
def list_versions(registry_root: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the versions, with their aliases and accuracy."""
    from radvqa.bundle.storage import read_manifest

    registry = _open_registry(registry_root)
    entries = []
    for version in _list_known_versions(registry):
        entry = _describe_version(registry, version)
        try:
            entry |= read_manifest(version.directory).model_dump(include={"description", "scores"})
        except CorruptBundleError as error:
            entry |= {"description": "", "scores": {}, "error": error.detail}
        entries.append(entry)
    canary_share = registry.get_canary_share()
    if as_json:
        aliases = {alias: str(version.id) for alias, version in registry.aliases().items()}
        print_json({"versions": entries, "aliases": aliases, "canary_share": canary_share})
        return
    canary_label = f"canary ({canary_share * 100:g}%)"
    rows = [
        (
            entry["id"],
            ", ".join(canary_label if alias == "canary" else alias for alias in entry["aliases"]),
            f"{entry['scores']['accuracy']:.1%}" if "accuracy" in entry["scores"] else "",
            "built in" if entry["built_in"] else "registry",
            entry.get("error") or entry["description"],
        )
        for entry in entries
    ]
    print_table(["Version", "Aliases", "Accuracy", "From", "Description"], rows)


@app.command("show")
def show_version(
    reference: VersionArgument = "production",
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a version's tasks, scores, lineage and licence. --json adds the whole manifest."""
    from radvqa.bundle.storage import MANIFEST_FILE
    from radvqa.questions import Vocabulary

    registry = _open_registry(registry_root)
    version = registry.resolve(reference)
    manifest = version.verify()
    description = _describe_version(registry, version)
    if as_json:
        # The stored keys take precedence over those of the conversion to the current format.
        stored_manifest = json.loads((version.directory / MANIFEST_FILE).read_bytes())
        print_json(description | manifest.model_dump(mode="json") | stored_manifest)
        return
    labels = Vocabulary.load(version.directory).labels
    tasks = {}
    for name, task in manifest.tasks.items():
        is_short = len(labels[name]) <= MAX_LISTED_LABELS
        tasks[name] = f"{task.type}: {'; '.join(labels[name]) if is_short else f'{len(labels[name])} labels'}"
    fields = {
        "version": version.id,
        "aliases": ", ".join(description["aliases"]),
        "directory": version.directory,
        "description": manifest.description,
        "licence": manifest.licence,
        "tasks": tasks,
        "scores": manifest.scores,
        "lineage": manifest.lineage.model_dump(mode="json", exclude={"recipe"}),
    }
    print_table([], _flatten_fields(fields))


@app.command("verify")
def verify_versions(
    reference: Annotated[
        str | None, typer.Argument(metavar="VERSION", help=f"{VERSION_HELP} By default, all.")
    ] = None,
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every file against its checksum."""
    registry = _open_registry(registry_root)
    results = []
    for version in [registry.resolve(reference)] if reference else _list_known_versions(registry):
        detail = None
        try:
            version.verify()
        except CorruptBundleError as error:
            detail = error.detail
        results.append({"id": str(version.id), "intact": detail is None, "error": detail})
        if not as_json:
            typer.echo(escape_control_characters(detail or f"{version.id} is intact."), err=bool(detail))
    if as_json:
        print_json(results)
    if not all(result["intact"] for result in results):
        raise typer.Exit(1)


@app.command("promote")
def promote_version(
    reference: VersionArgument,
    alias: Annotated[AliasName, typer.Option("--to", "--alias", help="The alias to move.")] = "production",
    share: Annotated[
        float | None, typer.Option("--share", help="The canary's share of traffic, up to 1.  [default: 0.1]")
    ] = None,
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a version and point an alias at it. Running servers follow."""
    from radvqa.bundle.storage import read_manifest

    registry = _open_registry(registry_root)
    with _report_alias_change(registry, alias, as_json):
        version = registry.promote(reference, alias, share)
    if not read_manifest(version.directory).scores:
        print_note(f"{version.id} has no scores. Measure it with: radvqa evaluate --model {version.id}")


@app.command("rollback")
def roll_back_alias(
    alias: AliasArgument = "production", registry_root: RegistryOption = None, as_json: JsonOption = False
) -> None:
    """Undo an alias's last change. Repeat it to go further back."""
    registry = _open_registry(registry_root)
    with _report_alias_change(registry, alias, as_json):
        registry.rollback(alias)


@app.command("clear")
def clear_alias(
    alias: Annotated[Literal["canary", "shadow"], typer.Argument(metavar="ALIAS", help="canary or shadow.")],
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """End the canary or the shadow."""
    registry = _open_registry(registry_root)
    with _report_alias_change(registry, alias, as_json):
        registry.clear(alias)


@app.command("history")
def show_history(
    alias: AliasArgument = "production", registry_root: RegistryOption = None, as_json: JsonOption = False
) -> None:
    """Show every change of an alias, newest first."""
    changes = _open_registry(registry_root).read_state().history.get(alias, [])[::-1]
    if as_json:
        print_json([change.model_dump(mode="json") for change in changes])
        return
    unset_label = "the built-in starter" if alias == "production" else "not set"
    rows = [
        (
            f"{change.timestamp:%Y-%m-%d %H:%M:%S}",
            change.model or unset_label,
            change.action,
            change.share or "",
        )
        for change in changes
    ]
    headers = ["Since (UTC)", "Version", "Action", "Share" if alias == "canary" else ""]
    print_table(headers, [*rows, ("initially", unset_label, "", "")])


@app.command("delete")
def delete_version(
    reference: Annotated[str, typer.Argument(metavar="VERSION", help="name:number.")],
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a version that no alias names. Its number is never used again."""
    version = _open_registry(registry_root).delete(reference)
    _print_result(f"Deleted {version.id}.", {"id": str(version.id)}, as_json)


@app.command("export")
def export_archive(
    reference: VersionArgument,
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.", dir_okay=False)],
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a version as one file, for a closed network."""
    from radvqa.registry.archive import export_version

    version = _open_registry(registry_root).resolve(reference)
    export_version(version, file)
    _print_result(f"Exported {version.id} to {file}.", {"id": str(version.id), "file": str(file)}, as_json)


@app.command("import")
def import_archive(
    file: Annotated[Path, typer.Argument(help="A file that export wrote.")],
    name: Annotated[
        str | None, typer.Option("--name", help="By default, the name it was exported under.")
    ] = None,
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify an exported file and add it as the name's next number."""
    from radvqa.registry.archive import import_version

    registry = _open_registry(registry_root)
    version = import_version(registry, file, name)
    message = f"Imported {version.id}. {_format_promote_hint(version, registry_root)}"
    _print_result(message, _describe_version(registry, version), as_json)


@app.command("add-cases")
def add_table_cases(
    table: Annotated[Path, typer.Argument(help="CSV, TSV or JSON Lines.")],
    model: ModelOption = "production",
    name: Annotated[
        str | None, typer.Option("--name", help="By default, the name of the model it extends.")
    ] = None,
    registry_root: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a new version with your labeled images in its index.

    The table has the column image, a path from the table's directory, and one or more of finding, modality,
    plane and organ. A finding may be new, or 'normal'. Optional: id (shown in replies), frame, window_center
    and window_width. Nothing is retrained, and torch is not needed.
    """
    from radvqa.batch.add_cases import add_cases

    registry = _open_registry(registry_root)
    with create_progress_bar() as progress:
        result = add_cases(registry, table, model, name, track_progress=progress.track)
    print_unused_columns(result.unused_columns)
    findings = f"New findings: {'; '.join(result.new_findings)}. " if result.new_findings else ""
    _print_result(
        f"Made {result.version.id} with {result.case_count} more case{'s' if result.case_count > 1 else ''}. "
        f"{findings}{_format_promote_hint(result.version, registry_root)}",
        _describe_version(registry, result.version)
        | {"cases": result.case_count, "new_findings": result.new_findings},
        as_json,
    )


def _open_registry(root: Path | None) -> Registry:
    from radvqa.registry import Registry

    return Registry(root)


def _list_known_versions(registry: Registry) -> list[Version]:
    """List the versions, and those that an alias names but whose directory is gone: they show as damaged."""
    return list(dict.fromkeys([*registry.versions(), *registry.aliases().values()]))


def _describe_version(registry: Registry, version: Version) -> dict[str, Any]:
    return {
        "id": str(version.id),
        **version.id.model_dump(),
        "aliases": [alias for alias, target in registry.aliases().items() if target == version],
        "built_in": version.built_in,
        "folder": str(version.directory),
        "digest": version.digest,
    }


def _flatten_fields(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_fields(value, f"{prefix}{key}.")
        elif value not in (None, ""):
            yield prefix + key, round(value, 4) if isinstance(value, float) else value


@contextmanager
def _report_alias_change(registry: Registry, alias: AliasName, as_json: bool) -> Iterator[None]:
    """Print the value that `alias` has after the block, and whether the block also ended the canary."""
    previous_canary = registry.aliases().get("canary")
    yield
    aliases = registry.aliases()
    model = str(aliases[alias].id) if alias in aliases else None
    share = registry.read_state().get_share(alias)
    traffic = f", with {share * 100:g}% of the traffic" if share else ""
    fields = {"alias": alias, "id": model, "share": share}
    _print_result(f"{alias} is {model or 'not set'}{traffic}.", fields, as_json)
    if alias != "canary" and previous_canary and "canary" not in aliases:
        print_note(f"{previous_canary.id} is no longer the canary.")


def _format_promote_hint(version: Version, root: Path | None) -> str:
    registry_option = f" --registry {shlex.quote(str(root))}" if root else ""
    return f"To serve it: radvqa models promote {version.id}{registry_option}"


def _print_result(message: str, fields: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print_json(fields)
    else:
        print(escape_control_characters(message))
