"""The figure class of all plots, and helpers for axes, labels and fonts."""

import io
import re
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from mlp.utils.console import is_in_notebook

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"  # Colour-blind safe.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 to $9" is not mathtext.

_KOREAN_FONTS = (
    "Malgun Gothic",
    "Apple SD Gothic Neo",
    "AppleGothic",
    "NanumGothic",
    "Noto Sans KR",
    "Noto Sans CJK KR",
    "Noto Sans CJK JP",  # The name of the collection, which has Hangul too.
    "NanumBarunGothic",
    "UnDotum",
)
_KOREAN_FONT_FILE_PATTERN = re.compile(
    r"malgun|nanum(barun)?gothic\.|notosans(cjk|kr)", re.IGNORECASE
)


class Canvas(Figure):
    """A figure that renders in a notebook without pyplot, and has a Korean fallback font."""

    def draw(self, renderer: RendererBase) -> None:
        # Applied on every draw, so that it covers titles that the user adds later.
        for text in self.findobj(Text):
            families = text.get_fontfamily()
            if (
                not text.get_text().isascii()
                and (font := find_korean_font())
                and font not in families
            ):
                text.set_fontfamily([*families, font])
        super().draw(renderer)

    def show(self, warn: bool = True) -> None:
        """Display the figure inline in a notebook, or else in a blocking window."""
        if is_in_notebook():
            from IPython.display import display

            display(self)
            return
        from matplotlib import pyplot

        window_canvas: Any = pyplot.figure(
            figsize=tuple(self.get_size_inches()), dpi=self.dpi
        ).canvas
        original_canvas, window_canvas.figure = self.canvas, self
        self.set_canvas(window_canvas)
        try:
            pyplot.show(block=True)
        finally:
            pyplot.close(window_canvas.manager.num)
            self.set_canvas(original_canvas)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


@cache
def find_korean_font() -> str | None:
    """Return the name of an installed font with Hangul glyphs, or None."""
    manager = font_manager.fontManager
    if set(_KOREAN_FONTS).isdisjoint(manager.get_font_names()):
        # matplotlib's cached list lacks the fonts that were installed after it.
        for path in font_manager.findSystemFonts():
            if _KOREAN_FONT_FILE_PATTERN.match(Path(path).name):
                manager.addfont(path)
    installed = manager.get_font_names()
    return next((name for name in _KOREAN_FONTS if name in installed), None)


def create_subplots(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple[Figure, Any]:
    """Return a figure of `width` by `height` inches, and its axes shaped (rows, columns)."""
    figure = Canvas((width, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def create_plot(width: float, height: float) -> tuple[Figure, Axes]:
    figure, grid = create_subplots(width, height)
    return figure, grid[0, 0]


def set_labels(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(x, **PLAIN_TEXT)
    axes.set_ylabel(y, **PLAIN_TEXT)
    axes.set_title(title, fontsize="medium", **PLAIN_TEXT)


def truncate_label(name: object, limit: int = 30) -> str:
    """Truncate `name` to `limit` characters, with an ellipsis in the middle."""
    text = " ".join(str(name).split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
