"""Figures. Each takes a plain frame and returns the matplotlib Axes it drew on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BARS = 31
MAX_CURVES = 12


def literal(text: Any) -> str:
    """A label that matplotlib will neither typeset as mathematics nor hide from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def canvas(ax: "Axes | None", height: float = 4.2) -> "Axes":
    """The given Axes, or a new one."""
    if ax is None:
        import matplotlib.pyplot as plt  # Slow to import, so only when something is drawn.

        ax = plt.subplots(figsize=(7.2, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def legend(ax: "Axes") -> None:
    """A legend beside the data, where it hides none of them."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1.0), frameon=False, fontsize="small")


def shares(frame: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """A bar for each source's share of the variance, grouped by outcome."""
    from matplotlib.ticker import PercentFormatter

    table = frame.pivot_table("share", "source", "outcome", sort=False)
    title = "Where the variance of one rating comes from"
    if len(table) > MAX_BARS:
        table = table.loc[table.max(axis=1).nlargest(MAX_BARS).index]
        title += f" ({MAX_BARS} largest sources)"
    series = len(table.columns)
    ax = canvas(ax, 1.4 + len(table) * max(0.3, 0.13 * series))
    for index, (outcome, values) in enumerate(table.items()):
        positions = np.arange(len(table)) + 0.8 * ((index + 0.5) / series - 0.5)
        bars = ax.barh(positions, values, height=0.8 / series, label=literal(outcome))
        if series == 1:
            ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
    ax.set_yticks(range(len(table)), map(literal, table.index))
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.margins(x=0.1)
    ax.xaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    ax.set(xlabel="Share of variance", title=title)
    if series > 1:
        legend(ax)
    return ax


def intervals(
    frame: pd.DataFrame,
    labels: Sequence[str],
    estimates: Sequence[str],
    title: str,
    target: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A dot and its interval for each row and each named estimate."""
    ax = canvas(ax, 1.6 + 0.45 * len(frame))
    for index, name in enumerate(estimates):
        positions = np.arange(len(frame)) + 0.5 * ((index + 0.5) / len(estimates) - 0.5)
        ax.hlines(positions, frame[f"{name}_lower"], frame[f"{name}_upper"], color=f"C{index}")
        ax.plot(frame[name], positions, "os"[index % 2], color=f"C{index}", label=name)
    if target is not None:
        ax.axvline(target, color="0.3", linestyle="--", linewidth=1, label=f"target {target:g}")
    ax.set_yticks(range(len(frame)), map(literal, labels))
    ax.set(xlim=(-0.02, 1.02), ylim=(len(frame) - 0.4, -0.6), title=literal(title))
    ax.set_xlabel("Reliability")
    ax.grid(axis="x", alpha=0.3)
    legend(ax)
    return ax


def curves(
    frame: pd.DataFrame,
    x: str,
    y: str,
    series: Sequence[str],
    xlabel: str,
    target: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A curve with its interval band for each series; hollow points are extrapolated.

    Past `MAX_CURVES` series the curves would hide each other, so only the points are drawn.
    """
    from matplotlib.ticker import MaxNLocator

    ax = canvas(ax)
    groups = list(frame.groupby(np.asarray(series), sort=False))
    if len(groups) > MAX_CURVES:
        ax.plot(frame[x], frame[y], ".", alpha=0.5)
    else:
        for label, rows in groups:
            rows = rows.sort_values(x)
            (line,) = ax.plot(rows[x], rows[y], marker="o", markersize=5, label=literal(label))
            colour = line.get_color()
            limits = rows[f"{y}_lower"], rows[f"{y}_upper"]
            ax.fill_between(rows[x], *limits, color=colour, alpha=0.3 / (1 + len(groups)), lw=0)
            beyond = rows[rows["extrapolated"]]
            ax.scatter(beyond[x], beyond[y], s=25, c="white", edgecolors=[colour], zorder=3)
        if frame["extrapolated"].any():
            ax.scatter([], [], s=25, c="white", edgecolors="0.3", label="beyond the data")
    if target is not None:
        ax.axhline(target, color="0.3", linestyle="--", linewidth=1, label=f"target {target:g}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=literal(xlabel), ylabel=y)
    ax.set_ylim(max(ax.get_ylim()[0], 0.0), min(ax.get_ylim()[1], 1.01))
    ax.grid(alpha=0.3)
    legend(ax)
    return ax


def ranges(
    frame: pd.DataFrame, labels: Sequence[str], xlabel: str, ax: "Axes | None" = None
) -> "Axes":
    """Each row's `estimate` between its `lower` and `upper`, in their own units."""
    ax, positions = canvas(ax, 1.4 + 0.3 * len(frame)), np.arange(len(frame))
    ax.hlines(positions, frame["lower"], frame["upper"])
    ax.plot(frame["estimate"], positions, "o")
    ax.set_yticks(positions, map(literal, labels))
    ax.set(ylim=(len(frame) - 0.4, -0.6), xlabel=literal(xlabel))
    ax.grid(axis="x", alpha=0.3)
    return ax


def bars(counts: pd.Series, xlabel: str, ax: "Axes | None" = None) -> "Axes":
    """A labelled bar for each count."""
    ax = canvas(ax, 1.2 + 0.35 * len(counts))
    drawn = ax.barh(range(len(counts)), counts.to_numpy(dtype=float))
    ax.bar_label(drawn, [f"{count:,}" for count in counts], padding=3, fontsize="small")
    ax.set_yticks(range(len(counts)), map(literal, counts.index))
    ax.set(ylim=(len(counts) - 0.4, -0.6), xlabel=literal(xlabel))
    ax.margins(x=0.15)
    return ax


def histogram(scores: np.ndarray, xlabel: str, ax: "Axes | None" = None) -> "Axes":
    """The distribution of some scores."""
    ax = canvas(ax)
    ax.hist(scores[~np.isnan(scores)], bins=31)
    ax.set(xlabel=literal(xlabel), ylabel="Ratings")
    return ax


def heatmap(shares: pd.DataFrame, title: str, ax: "Axes | None" = None) -> "Axes":
    """A table of shares, with their values where there is room."""
    ax, (rows, columns) = canvas(ax, 1.8 + 0.5 * len(shares)), shares.shape
    image = ax.imshow(shares.to_numpy(dtype=float), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax)
    for (row, column), share in np.ndenumerate(shares) if columns <= 12 else ():
        text = "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
        ax.text(column, row, text, ha="center", va="center", color="w" if share > 0.6 else "k")
    ax.set_xticks(range(columns), map(literal, shares.columns), rotation=90 * (columns > 6))
    ax.set_yticks(range(rows), map(literal, shares.index))
    ax.set_title(literal(title))
    return ax


def frontier(
    frame: pd.DataFrame, y: str, xlabel: str, best: str, target: float, ax: "Axes | None" = None
) -> "Axes":
    """Candidates by cost, with a line through the best buys and a star on the cheapest that is enough."""
    ax, buys = canvas(ax), frame[frame["pareto"]].sort_values("total_cost")
    for label, rows, marker in (
        ("other candidates", frame[frame["feasible"] & ~frame["pareto"]], "."),
        ("ruled out", frame[~frame["feasible"]], "x"),
    ):
        if len(rows):
            style: dict[str, Any] = {"color": "0.6", "label": label, "rasterized": len(rows) > 500}
            ax.plot(rows["total_cost"], rows[y], marker, **style)
    ax.plot(buys["total_cost"], buys[y], marker="o", markersize=4, label="best buys")
    ax.fill_between(buys["total_cost"], buys[f"{y}_lower"], buys[f"{y}_upper"], alpha=0.15, lw=0)
    if best:
        chosen = frame[frame["minimum_cost"]]
        ax.plot(
            chosen["total_cost"], chosen[y], "*", markersize=15, color="C1", label=literal(best)
        )
    ax.axhline(target, color="0.3", linestyle="--", linewidth=1, label=f"target {target:g}")
    if frame["total_cost"].max() > 100 * frame["total_cost"].min() > 0:
        ax.set_xscale("log")
    ax.set(xlabel=literal(xlabel), ylabel=y)
    ax.grid(alpha=0.3)
    ax.legend(loc="lower right", fontsize="small")
    return ax
