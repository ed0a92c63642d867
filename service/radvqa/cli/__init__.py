"""The `radvqa` command. Commands import heavy modules only when they run, so that help is instant."""

import shlex
import sys
from importlib.metadata import entry_points, version
from typing import Annotated, NoReturn

import typer

from radvqa import NOTICE
from radvqa.cli import ask, models, pacs, predict, serve
from radvqa.errors import RadvqaError
from radvqa.utils.text import escape_control_characters

IMPORT_NAMES_BY_EXTRA = {
    "train": "jinja2 matplotlib onnx onnxscript safetensors scipy skimage sklearn tensorboard timm "
    "torch torchvision transformers",
    "grpc": "google grpc grpc_health",
}

app = typer.Typer(
    help=f"Answers questions about radiology images.\n\n{NOTICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(serve.serve)
app.command("ask")(ask.ask_questions)
app.command("predict")(predict.predict_answers)
app.command("pacs")(pacs.report_studies)
# Other packages add their commands here, so that the service never imports training.
for entry_point in entry_points(group="radvqa.commands"):
    entry_point.load()(app)
app.add_typer(models.app, name="models")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("radvqa", version("radvqa"))
        raise typer.Exit


@app.callback()
def _accept_global_options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line, and turn an expected error into a message and exit status 1."""
    try:
        app(prog_name="radvqa")
    except RadvqaError as error:
        _exit_with_error(error.detail)
    except OSError as error:
        _exit_with_error(f"{error.strerror}: {error.filename}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        for extra, packages in IMPORT_NAMES_BY_EXTRA.items():
            if package in packages.split():
                _exit_with_error(
                    f"This command needs {package}, from the '{extra}' extra. "
                    f"In radvqa's source directory, run: "
                    f"uv pip install '.[{extra}]' --python {shlex.quote(sys.executable)}"
                )
        raise


def _exit_with_error(message: str) -> NoReturn:
    print("Error:", "\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)
    sys.exit(1)
