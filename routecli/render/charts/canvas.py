"""Shared chart infrastructure: style, layout in points, and deterministic export.

Every position is explicit, because matplotlib's automatic layout would dominate rendering time.
"""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len, set_cell_size

from routecli.base.formatting import escape_control_characters
from routecli.render.charts.palette import (
    BACKGROUND_COLOR,
    GRID_COLOR,
    MUTED_TEXT_COLOR,
    TEXT_COLOR,
)

IMAGE_FORMATS = ("svg", "png")
NARROW_WIDTH_PT = 400
WIDE_WIDTH_PT = 900
LINE_HEIGHT_PT = 20
CHAR_WIDTH_PT = 7.0  # A high estimate for one Latin character. A CJK character is twice as wide.

_PT_PER_INCH = 72
_PNG_DPI = 144
_MARGIN_PT = 16
_TITLE_HEIGHT_PT = 46
_CAPTION_LINE_HEIGHT_PT = 15
_MAX_TICK_DECIMALS = 12

_DEFAULT_FONT = "DejaVu Sans"  # Bundled with matplotlib.
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("PingFang SC", "Hiragino Sans", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 12,
    "font.sans-serif": [_DEFAULT_FONT, "Verdana"],
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # `$` is a currency symbol, not a mathtext delimiter.
    "text.hinting": "no_hinting",
    "svg.fonttype": "none",  # The viewer renders the text with its own fonts, in any script.
    "axes.facecolor": "none",
    "lines.solid_capstyle": "butt",
}
_MISSING_GLYPH_PATTERN = r"Glyph \d+ .*missing from|Matplotlib currently does not support"
# These are omitted so that the output has no timestamp or library version.
_OMITTED_METADATA_KEYS = {"svg": ("Date", "Creator", "Format", "Type"), "png": ("Software",)}


class Canvas:
    """A figure with coordinates in points, from the top left corner of its content area.

    A canvas with a `title` is a standalone image, with a margin and a background. Without one,
    it is embedded in the HTML page. Call `initialize_figure` before drawing.
    """

    def __init__(self, width_pt: int, title: str | None, caption: str = "") -> None:
        self.width_pt = width_pt
        self.figure = Figure(dpi=_PT_PER_INCH, facecolor=BACKGROUND_COLOR, frameon=bool(title))
        self._title = title
        self._margin_pt = _MARGIN_PT if title else 0
        self._title_height_pt = _TITLE_HEIGHT_PT if title else 0
        caption_line_chars = int(width_pt / CHAR_WIDTH_PT * 1.1)  # The caption font is smaller.
        self._caption_lines = textwrap.wrap(escape_control_characters(caption), caption_line_chars)

    @property
    def is_wide(self) -> bool:
        return self.width_pt > NARROW_WIDTH_PT

    def initialize_figure(self, height_pt: float) -> None:
        """Size the figure for content of `height_pt`, and draw the title and the caption."""
        caption_height_pt = len(self._caption_lines) * _CAPTION_LINE_HEIGHT_PT
        self._figure_width_pt = self.width_pt + 2 * self._margin_pt
        self._figure_height_pt = (
            height_pt + self._title_height_pt + self._margin_pt + caption_height_pt
        )
        self.figure.set_size_inches(
            self._figure_width_pt / _PT_PER_INCH, self._figure_height_pt / _PT_PER_INCH
        )
        if self._title:
            title = truncate_label(self._title, self.width_pt / 1.2)  # The title font is wider.
            self.draw_text(0, -_TITLE_HEIGHT_PT / 2, title, size=13, weight="bold")
        for line_number, line in enumerate(self._caption_lines, start=1):
            y_pt = height_pt + line_number * _CAPTION_LINE_HEIGHT_PT
            self.draw_text(0, y_pt, line, size=10.5, color=MUTED_TEXT_COLOR)

    def draw_text(self, x_pt: float, y_pt: float, text: str, **style: Any) -> None:
        """Draw `text` centered vertically on `y_pt`. `style` has matplotlib `Text` properties."""
        x, y = self._convert_to_figure_coordinates(x_pt, y_pt)
        self.figure.text(x, y, text, va="center_baseline", **style)

    def draw_line(self, xs_pt: Sequence[float], ys_pt: Sequence[float], **style: Any) -> None:
        """Draw a polyline through `xs_pt` and `ys_pt`. `style` has `Line2D` properties."""
        points = map(self._convert_to_figure_coordinates, xs_pt, ys_pt, strict=True)
        xs, ys = zip(*points, strict=True)
        self.figure.add_artist(Line2D(xs, ys, **style))

    def draw_marker(
        self, x_pt: float, y_pt: float, color: str, size_pt: float, marker: str = "o"
    ) -> None:
        """Draw one matplotlib `marker` centered on (`x_pt`, `y_pt`)."""
        self.draw_line([x_pt], [y_pt], zorder=3, **build_marker_style(color, size_pt, marker))

    def add_plot_area(
        self, left_pt: float, top_pt: float, right_pt: float, bottom_pt: float
    ) -> Axes:
        """Add axes with the given edges, and without ticks or a frame."""
        left, bottom = self._convert_to_figure_coordinates(left_pt, bottom_pt)
        right, top = self._convert_to_figure_coordinates(right_pt, top_pt)
        axes = self.figure.add_axes((left, bottom, right - left, top - bottom))
        axes.set_axis_off()  # matplotlib's ticks would take most of the rendering time.
        return axes

    def draw_y_axis(self, axes: Axes, tick_labels: Mapping[float, str]) -> None:
        """Draw a grid line at each value of `tick_labels`, with its label on the left."""
        style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "clip_on": False}
        axes.hlines(list(tick_labels), 0, 1, colors=GRID_COLOR, linewidth=1, zorder=0, **style)
        style |= {"ha": "right", "va": "center_baseline", "color": MUTED_TEXT_COLOR}
        for value, label in tick_labels.items():
            axes.text(-0.015, value, label, **style)

    def draw_x_axis(self, axes: Axes, tick_labels: Mapping[float, str]) -> None:
        """Draw each of `tick_labels` below its value."""
        transform = axes.get_xaxis_transform()
        for value, label in tick_labels.items():
            axes.text(
                value,
                -0.035,
                label,
                ha="center",
                va="top",
                color=MUTED_TEXT_COLOR,
                transform=transform,
            )

    def _convert_to_figure_coordinates(self, x_pt: float, y_pt: float) -> tuple[float, float]:
        """Convert a canvas position to fractions of the figure, from its bottom left corner."""
        x = (x_pt + self._margin_pt) / self._figure_width_pt
        y = 1 - (y_pt + self._title_height_pt) / self._figure_height_pt
        return x, y


@dataclass(frozen=True)
class Chart:
    """A chart that is drawn on demand, once per width and image format."""

    title: str
    caption: str
    draw: Callable[[Canvas], None]
    has_wide_layout: bool = False

    def render_inline_svg(self, width_pt: int) -> tuple[str, str]:
        """Return the view box and the child elements of an SVG, for embedding in HTML."""
        svg = self._render_image("svg", width_pt, is_standalone=False).decode()
        match = re.search(r'<svg [^>]*viewBox="([^"]+)"[^>]*>(.*)</svg>', svg, re.DOTALL)
        assert match
        view_box, elements = match.groups()
        # Ids must be unique within a page, and nothing references the ids of groups.
        return view_box, re.sub(r'<g id="[^"]*"', "<g", elements)

    def render_files(self) -> dict[str, bytes]:
        """Render standalone images by format. The PNG is omitted if a glyph has no font."""
        width_pt = WIDE_WIDTH_PT if self.has_wide_layout else NARROW_WIDTH_PT
        images = {}
        for image_format in IMAGE_FORMATS:
            with suppress(UserWarning):  # Raised by `_apply_chart_style` for a missing glyph.
                images[image_format] = self._render_image(
                    image_format, width_pt, is_standalone=True
                )
        return images

    def _render_image(self, image_format: str, width_pt: int, is_standalone: bool) -> bytes:
        """Draw the chart and encode it. Only a standalone image has the title and caption."""
        metadata = dict.fromkeys(_OMITTED_METADATA_KEYS[image_format])
        buffer = BytesIO()
        with _apply_chart_style(f"{self.title} {width_pt}", is_raster=image_format != "svg"):
            if is_standalone:
                canvas = Canvas(width_pt, self.title, self.caption)
            else:
                canvas = Canvas(width_pt, title=None)
            self.draw(canvas)
            canvas.figure.savefig(buffer, format=image_format, dpi=_PNG_DPI, metadata=metadata)
        return buffer.getvalue()


def build_marker_style(color: str, size_pt: float, marker: str) -> dict[str, Any]:
    """Return the `Line2D` properties of a filled `marker`, outlined in the background color."""
    return {
        "marker": marker,
        "markersize": size_pt,
        "markerfacecolor": color,
        "markeredgecolor": BACKGROUND_COLOR,
        "markeredgewidth": 1,
    }


def truncate_label(text: str, max_width_pt: float) -> str:
    """Convert user-supplied `text` to one printable line that fits in `max_width_pt`."""
    line = " ".join(escape_control_characters(text).split())
    line = re.sub("[\ufffe\uffff]", "\ufffd", line)  # XML forbids these code points.
    max_cells = int(max_width_pt / CHAR_WIDTH_PT)
    if cell_len(line) <= max_cells:
        return line
    return set_cell_size(line, max_cells - 1).rstrip() + "…"


def estimate_text_width_pt(text: str) -> float:
    return cell_len(text) * CHAR_WIDTH_PT


def compute_ticks(low: float, high: float, max_intervals: int) -> list[float]:
    """Return round, evenly spaced values that cover `low` to `high`, and may extend past them."""
    locator = MaxNLocator(max_intervals, steps=[1, 2, 5, 10])
    return [float(value) for value in locator.tick_values(low, high)]


def format_usd_ticks(values: Sequence[float]) -> dict[float, str]:
    """Label evenly spaced dollar `values` with the fewest decimals that represent their step."""
    step = values[1] - values[0]
    exact_decimals = (
        decimals
        for decimals in (0, *range(2, _MAX_TICK_DECIMALS))  # Currency never has one decimal.
        if abs(round(step, decimals) / step - 1) < 1e-6
    )
    decimals = next(exact_decimals, _MAX_TICK_DECIMALS)
    return {value: f"${value:,.{decimals}f}" if value else "$0" for value in values}


def format_quality_ticks(values: Iterable[float]) -> dict[float, str]:
    """Label the `values` between 0 and 1 as percentages, and drop the others."""
    return {value: f"{round(value * 100, 6):g}%" for value in values if 0 <= value <= 1 + 1e-9}


def _list_raster_fonts() -> list[str]:
    """Return the default font, followed by the installed CJK fallback fonts."""
    installed_fonts = set(fontManager.get_font_names())
    return [_DEFAULT_FONT, *(font for font in _CJK_FONTS if font in installed_fonts)]


@contextmanager
def _apply_chart_style(hash_salt: str, is_raster: bool) -> Iterator[None]:
    """Apply a style that is independent of the user's matplotlibrc.

    Args:
        hash_salt: The salt for SVG element ids, which makes them deterministic.
        is_raster: Whether the output needs installed fonts. If so, a missing glyph raises
            `UserWarning`. An SVG does not depend on the installed fonts.
    """
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_RC_PARAMS)
        mpl.rcParams["svg.hashsalt"] = hash_salt
        mpl.rcParams["font.family"] = _list_raster_fonts() if is_raster else ["sans-serif"]
        warnings.filterwarnings("error" if is_raster else "ignore", _MISSING_GLYPH_PATTERN)
        yield
