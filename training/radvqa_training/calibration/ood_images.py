"""Images that are not radiology: crops of photographs, and generated documents, charts and noise."""

import string
from collections.abc import Iterator
from functools import cache

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage import data as skimage_data
from sklearn.datasets import load_sample_images

# Those that scikit-image installs, so nothing is downloaded.
_PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "coins", "brick", "grass", "page")
_GRAYSCALE_FRACTION = 0.4  # Otherwise color alone would separate them from radiology.


def generate_ood_images(count: int, rng: Generator) -> Iterator[Image.Image]:
    generators = (
        _generate_photograph,
        _generate_document,
        _generate_photograph,
        _generate_chart,
        _generate_photograph,
        _generate_noise,
        _generate_photograph,
        _generate_drawing,
    )
    for number in range(count):
        image = generators[number % len(generators)](rng).convert("RGB")
        yield image.convert("L") if rng.random() < _GRAYSCALE_FRACTION else image


def crop_randomly(image: Image.Image, rng: Generator, min_side: float) -> Image.Image:
    size = np.array(image.size) * rng.uniform(min_side, 1, 2)
    corner = (image.size - size) * rng.random(2)
    return image.crop((corner[0], corner[1], corner[0] + size[0], corner[1] + size[1]))


@cache
def _load_photographs() -> list[Image.Image]:
    arrays = [getattr(skimage_data, name)() for name in _PHOTOGRAPHS]
    arrays += [skimage_data.stereo_motorcycle()[0], *load_sample_images().images]
    return [Image.fromarray(array).convert("RGB") for array in arrays]


def _generate_photograph(rng: Generator) -> Image.Image:
    image = crop_randomly(_load_photographs()[rng.integers(len(_load_photographs()))], rng, min_side=0.25)
    gamma = np.exp(rng.uniform(-0.4, 0.9))
    image = image.point(lambda level: 255 * (level / 255) ** gamma)
    if rng.random() < 0.15:
        image = ImageOps.expand(image, image.width // 5)  # A black border must not indicate radiology.
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def _generate_document(rng: Generator) -> Image.Image:
    background, foreground = int(rng.integers(200, 256)), int(rng.integers(0, 70))
    if rng.random() < 0.3:
        background, foreground = 255 - background, 255 - foreground
    page = Image.new("L", (int(rng.integers(300, 600)), int(rng.integers(300, 600))), background)
    draw, size, margin = ImageDraw.Draw(page), int(rng.integers(7, 30)), int(rng.integers(5, 70))
    font, has_lines = ImageFont.load_default(size), rng.random() < 0.3
    letters = list(string.ascii_lowercase * 2 + string.digits + "ETAS" + " " * 12)
    for top in range(margin, int(page.height * rng.uniform(0.3, 1)), int(size * rng.uniform(1.2, 2.2))):
        length = int(2 * (page.width - 2 * margin) / size * rng.uniform(0.4, 1))
        draw.text((margin, top), "".join(rng.choice(letters, length)), foreground, font)
        if has_lines:
            draw.line((margin, top, page.width - margin, top), foreground)
    return page.rotate(rng.normal(0, 1.5), Image.Resampling.BILINEAR, fillcolor=background)


def _generate_chart(rng: Generator) -> Image.Image:
    figure = Figure(figsize=(rng.uniform(3, 6), rng.uniform(3, 6)), dpi=70)
    axes, values = figure.subplots(), rng.random((int(rng.integers(4, 40)), int(rng.integers(2, 6))))
    match rng.integers(6):
        case 0:
            axes.plot((values - 0.5).cumsum(0))
        case 1:
            axes.bar(range(len(values)), values[:, 0], color=rng.random(3))
        case 2:
            x, y = rng.normal(size=(2, 10 * len(values)))
            axes.scatter(x, y, s=rng.uniform(4, 50))
        case 3:
            axes.pie(values[:7, 0])
        case 4:
            axes.boxplot(values)
        case _:
            figure.colorbar(axes.imshow(values, aspect="auto"))
    axes.grid(rng.random() < 0.4)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return ImageOps.invert(image) if rng.random() < 0.2 else image


def _generate_noise(rng: Generator) -> Image.Image:
    side = int(np.exp(rng.uniform(np.log(3), np.log(700))))
    shape = (side, side, rng.choice([1, 3]))
    match rng.integers(3):
        case 0:
            levels = rng.uniform(0, 256, shape)
        case 1:
            levels = rng.normal(rng.uniform(40, 200), rng.uniform(15, 70), shape)
        case _:
            levels = np.where(rng.random(shape) < rng.uniform(0.05, 0.6), 255.0, 0.0)
    image = Image.fromarray(levels.clip(0, 255).astype(np.uint8).squeeze())
    return image.resize((max(side, 256),) * 2, Image.Resampling(int(rng.choice([0, 3]))))


def _generate_drawing(rng: Generator) -> Image.Image:
    image = Image.linear_gradient("L").rotate(90 * int(rng.integers(4))).convert("RGB")
    draw = ImageDraw.Draw(image)
    if rng.random() < 0.7:
        draw.rectangle((0, 0, *image.size), _generate_color(rng))
    for _ in range(rng.integers(1, 25)):
        box = np.sort(rng.integers(0, image.width, (2, 2)), axis=0).ravel().tolist()
        (draw.rectangle, draw.ellipse, draw.line)[rng.integers(3)](box, _generate_color(rng))
    return image


def _generate_color(rng: Generator) -> tuple[int, ...]:
    return tuple(rng.integers(0, 256, 3).tolist())
