"""Plots as inline SVG. Each stands beside a table of the same figures."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from evalgate.records.history import Point
from evalgate.records.results import TagSummary
from evalgate.reports.escaping import escape_html
from evalgate.reports.figures import percent
from evalgate.reports.history import Series

_MOST_TAGS = 30
_COLOURS = 6
_HEIGHT, _TOP, _BOTTOM = 170, 12, 28
# A narrow page keeps every third label.
_MOST_LABELS, _EVERY = 9, 3


def by_tag(runs: Mapping[str, Mapping[str, TagSummary]], fallen: Collection[str] = ()) -> str:
    """A bar for each tag in each named run, the worst tags first. A tick marks the baseline."""
    entries = [(name, tag) for tags in runs.values() for name, tag in tags.items()]
    entries = [(name, tag) for name, tag in entries if tag.pass_rate is not None]
    entries.sort(key=lambda entry: (entry[1].change or 0, entry[1].pass_rate or 0))
    names = list(dict.fromkeys(name for name, _ in entries))
    if not names:
        return ""
    rows = "".join(
        f'<span class="name">{escape_html(name)}</span><div>'
        + "".join(
            _bar(tags[name], "fell" if name in fallen else f"series-{n % _COLOURS}")
            for n, tags in enumerate(runs.values())
            if name in tags
        )
        + "</div>"
        for name in names[:_MOST_TAGS]
    )
    keys = [
        f'<i class="series-{n % _COLOURS}"></i>{escape_html(name)}' for n, name in enumerate(runs)
    ]
    if fallen:
        keys.append('<i class="fell"></i>Has a case that got worse')
    if any(tag.baseline_pass_rate is not None for _, tag in entries):
        keys.append('<i class="tick"></i>Baseline')
    if len(names) > _MOST_TAGS:
        keys.append(f"The worst {_MOST_TAGS} of {len(names):,} tags")
    legend = "".join(f"<span>{key}</span>" for key in keys)
    return f'<figure><div class="bars">{rows}</div><figcaption>{legend}</figcaption></figure>'


def _bar(tag: TagSummary, colour: str) -> str:
    shapes = '<rect class="track" y="3" width="100%" height="12" rx="3"/>'
    shapes += f'<rect class="{colour}" y="3" width="{tag.pass_rate or 0:.1%}" height="12" rx="3"/>'
    if (before := tag.baseline_pass_rate) is not None:
        shapes += f'<line class="tick" x1="{before:.1%}" x2="{before:.1%}" y2="18"/>'
    return f'<div class="bar"><svg aria-hidden="true">{shapes}</svg>{percent(tag.pass_rate)}</div>'


def _label(point: Point) -> str:
    """Runs may share a commit, so they go by month and day."""
    return point.date[5:10] if point.run else point.commit[:7]


def over_commits(line: Series, points: Sequence[Point], number: int) -> str:
    """A line on an axis that holds zero, dashed across commits that have no figure."""
    name = escape_html(line.name)
    bottom = min(0, *line.known)
    top = line.ceiling or max(0, *line.known) or bottom + max(-bottom, 1)

    # In percent across and pixels down, so that the text keeps its size at any width.
    def x(place: int) -> str:
        return f"{(place + 0.5) / len(points):.2%}"

    def y(value: float) -> int:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - value) / (top - bottom))

    shapes = [
        f'<line class="grid" x2="100%" y1="{y(value)}" y2="{y(value)}"/>'
        f'<text x="-8" y="{y(value) + 4}" text-anchor="end">'
        f"{escape_html(line.write(value)) if value else 0}</text>"
        for value in (bottom, (bottom + top) / 2, top)
    ]
    labelled = range(len(points) - 1, -1, -((len(points) - 1) // _MOST_LABELS + 1))
    shapes += [
        f'<text class="{"minor" * bool(count % _EVERY and len(labelled) > _EVERY)}" '
        f'x="{x(place)}" y="{_HEIGHT - 6}" text-anchor="middle">'
        f"{escape_html(_label(points[place]))}</text>"
        for count, place in enumerate(labelled)
    ]
    known = [(place, value) for place, value in enumerate(line.values) if value is not None]
    shapes += [
        f'<line class="trend{" gap" * (b - a > 1)}" '
        f'x1="{x(a)}" y1="{y(before)}" x2="{x(b)}" y2="{y(after)}"/>'
        for (a, before), (b, after) in pairwise(known)
    ]
    for place, value in known:
        title = escape_html(
            f"{line.write(value)} at {_label(points[place])} {points[place].subject}"
        )
        centre = f'cx="{x(place)}" cy="{y(value)}"'
        shapes.append(f'<circle {centre} r="4"><title>{title}</title></circle>')
    return (
        f'<h2>{name}</h2><svg class="plot series-{number % _COLOURS}" height="{_HEIGHT}" '
        f'role="img" aria-label="{name} over commits">{"".join(shapes)}</svg>'
    )
