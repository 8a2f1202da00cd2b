"""Shows a suite's rows: on the terminal, and as a table and a chart in docs/."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .harness import LIMIT, SPCONV, Count, Growth, Row, Sweep

DOCS = Path(__file__).resolve().parent.parent / "docs"
_HEADERS = {
    Row: ("Measure", "Threads", "sparsearr", "Beside", "Its figure", "Ratio", "Target", "Met"),
    Count: ("Measure", "Count", "At most", "Met"),
    Growth: ("Measure", "Time", "At 10x", "Growth", "Memory", "At 10x", "Growth", "Met"),
    Sweep: (
        "Layer",
        "Time",
        "Forward",
        "Input",
        "Weight",
        *(f"{name} {share}" for share in "½¾" for name in ("Forward", "Weight")),
        "spconv",
        "Backward",
        "Met",
    ),
}
_COLUMNS = {
    Row: ("<44", ">7", ">10", "<21", ">10", ">7", ">6", "<3"),
    Count: ("<64", ">8", ">7", "<3"),
    Growth: ("<32", ">9", ">9", ">6", ">9", ">9", ">6", "<3"),
    Sweep: ("<30", ">8", *[">9"] * 7, ">6", ">8", "<3"),
}
_CHARTED = "networks"
_SETTING = re.compile(r"^<!-- setting of (\w+): (.*) -->$", re.MULTILINE)
_MET = {None: "", True: "yes", False: "no"}


def cells(row: Row | Count | Growth | Sweep) -> tuple[str, ...]:
    """A row's text under each heading."""
    if isinstance(row, Growth):
        costs = [
            (_cost(usual, unit), _cost(large, unit), f"{large / usual:.1f}x")
            for (usual, large), unit in ((row.times, "ms"), (row.sizes, "MiB"))
        ]
        return row.name, *costs[0], *costs[1], _MET[row.met]
    if isinstance(row, Sweep):
        shares = [
            f"{share:.0%}" + (f" ({target:.0%})" if target and share < target else "")
            for share, target in itertools.zip_longest(row.shares, row.targets)
        ]
        return row.name, _cost(row.time, "ms"), *shares, *(f"{x:.2f}x" for x in row.ratios), _MET[row.met]
    if isinstance(row, Count):
        value = f"{row.value:,}" if isinstance(row.value, int) else f"{row.value:.2f}"
        return row.name, value, "" if row.most is None else f"{row.most:g}", _MET[row.met]
    return (
        row.name,
        str(row.threads or ""),
        _cost(row.ours, row.unit),
        row.peer,
        _cost(row.theirs, row.unit),
        _ratio(row.ratio, row),
        "" if row.target is None else _ratio(row.target, row),
        _MET[row.met],
    )


def show(row: Row | Count | Growth | Sweep, first: bool) -> None:
    """Print a row, and above the first the headings."""
    for texts in [_HEADERS[type(row)]] * first + [cells(row)]:
        print("  ".join(map(format, texts, _COLUMNS[type(row)])).rstrip(), flush=True)


def verdict(rows: Sequence[Row | Count | Growth | Sweep]) -> str:
    results = [row.met for row in rows if row.met is not None]
    return f"Targets met: {sum(results)} of {len(results)}." if results else ""


def write(
    suite: str,
    rows: Sequence[Row | Count | Growth | Sweep],
    setting: Sequence[str],
    note: str,
    docs: Path = DOCS,
) -> list[Path]:
    """Replace what lies between the suite's markers, on whichever page has them. Gives the files.

    `setting` has a line for the machine, the input and so on. The page states each such line once.
    """
    begin, end = _markers(suite)
    main, chart = docs / "benchmarks.md", docs / "benchmarks" / f"{suite}.svg"
    marked = (page for page in docs.glob("benchmarks/*.md") if begin in page.read_text(encoding="utf-8"))
    page = next(marked, main)
    text = page.read_text(encoding="utf-8")
    if begin not in text:
        text += f"\n## {suite.capitalize()}\n\n{begin}\n{end}\n"

    files = [page]
    blocks = ["\n".join(f"<!-- setting of {suite}: {line} -->" for line in setting)]
    if suite == _CHARTED:
        _draw([row for row in rows if row.peer == SPCONV], chart)
        files.append(chart)
        blocks.append(f"![Our time beside spconv's]({chart.relative_to(page.parent).as_posix()})")
    for kind, alike in itertools.groupby(rows, type):
        rule = ["--:" if column.startswith(">") else "---" for column in _COLUMNS[kind]]
        blocks.append(
            "\n".join(f"| {' | '.join(texts)} |" for texts in [_HEADERS[kind], rule, *map(cells, alike)])
        )
    page.write_text(with_setting(_between(text, suite, [*blocks, note])), encoding="utf-8")
    return files


def with_setting(text: str) -> str:
    """The page with its suites' settings listed once. One that some suites lack names those that have it."""
    found = _SETTING.findall(text)
    every, users = {suite for suite, _ in found}, {}
    for suite, line in found:
        users.setdefault(line, []).append(suite)
    lines = [
        line if set(suites) == every else f"{line} (For {', '.join(f'`{suite}`' for suite in suites)}.)"
        for line, suites in users.items()
    ]
    begin, end = _markers("setting")
    if begin not in text:
        text = text.replace("\n\n", f"\n\n{begin}\n{end}\n\n", 1)
    return _between(text, "setting", lines)


def _markers(name: str) -> tuple[str, str]:
    return f"<!-- begin {name} -->", f"<!-- end {name} -->"


def _between(text: str, name: str, blocks: Sequence[str]) -> str:
    begin, end = _markers(name)
    return text[: text.index(begin)] + "\n\n".join([begin, *filter(None, blocks), text[text.index(end) :]])


def _cost(value: float, unit: str) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def _ratio(value: float, row: Row) -> str:
    return f"{value:.0%}" if row.peer == LIMIT else f"{value:.2f}x"


def _draw(rows: Sequence[Row], path: Path) -> None:
    """A pair of bars for each row, scaled to the longer of the two."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "sparsearr", "font.size": 9}
    with rc_context(style):
        figure = Figure(figsize=(8, 0.5 + 0.45 * len(rows)), layout="constrained")
        axes = figure.subplots()
        for place, row in enumerate(rows):
            bars = (-0.19, row.ours, "sparsearr", "#1667b8"), (0.19, row.theirs, row.peer, "#b9bfc7")
            for shift, cost, who, colour in bars:
                bar = axes.barh(place + shift, cost / max(row.ours, row.theirs), 0.36, color=colour)
                axes.bar_label(bar, [f"{who}, {_cost(cost, row.unit)}"], padding=4)
        axes.set_yticks(range(len(rows)), [row.name for row in rows])
        axes.set(xlim=(0, 1.4), ylim=(len(rows) - 0.5, -0.5), xticks=[], frame_on=False)
        axes.set_title("Shorter is better. Each pair has its own scale.", loc="left", fontsize=9)
        axes.tick_params(length=0)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
