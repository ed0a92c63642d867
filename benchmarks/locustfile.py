"""Load for a running radvqa server. Needs the `bench` extra; docs/operations.md shows a run."""

import os
import random
from argparse import ArgumentParser
from functools import cache
from pathlib import Path

import gevent
from locust import HttpUser, constant, events, task

from radvqa.imaging import IMAGE_SUFFIXES
from radvqa.server.rest.ui.examples import list_installed_examples

MAX_IMAGE_COUNT = 500


@events.init_command_line_parser.add_listener
def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--images", default="", help="A directory of images; by default the page's examples.")


@cache
def read_images(directory: str) -> list[bytes]:
    if not directory:
        return [example.path.read_bytes() for example in list_installed_examples()]
    paths = sorted(path for path in Path(directory).rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise SystemExit(f"There are no images in {directory}. Give --images a directory that holds some.")
    return [path.read_bytes() for path in paths[:MAX_IMAGE_COUNT]]


class QuestionUser(HttpUser):
    """Asks one of the model's example questions about one image, in a closed loop."""

    host = "http://127.0.0.1:8000"
    wait_time = constant(0)

    def on_start(self) -> None:
        self.images = read_images(self.environment.parsed_options.images)
        if key := os.environ.get("RADVQA_API_KEY"):
            self.client.headers["Authorization"] = f"Bearer {key}"
        model_list = self.client.get("/v1/models")
        model_list.raise_for_status()
        production = next(model for model in model_list.json()["models"] if "production" in model["aliases"])
        self.questions = [question for topic in production["questions"].values() for question in topic]

    @task
    def ask_question(self) -> None:
        reply = self.client.post(
            "/v1/answer",
            files={"image": ("image", random.choice(self.images))},
            data={"question": random.choice(self.questions)},
        )
        if reply.status_code == 429:
            gevent.sleep(float(reply.headers["Retry-After"]))
