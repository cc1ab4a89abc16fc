"""How notebooks display a Dataset: a contact sheet if it has images, and else its first rows."""

import base64
import html
import io

from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import Schema
from feedmill.core.plan import Plan
from feedmill.storage.progress import printable
from feedmill.tools.preview import cell_text, first_rows
from feedmill.tools.sheet import NothingToShowError, contact_sheet

_IMAGES, _ROWS, _COLUMNS = 64, 5, 40
_TITLE_LETTERS = 400


def as_html(dataset: Dataset) -> str:
    schema = dataset.schema  # First, so that the title knows a map's columns.
    title = repr(dataset)
    try:
        body = _sheet(dataset)
    except NothingToShowError:
        body = _table(plan_of(dataset), schema)
    title = title if len(title) <= _TITLE_LETTERS else title[:_TITLE_LETTERS] + "..."
    # These classes keep MathJax from setting the user's $text$ as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_element("p", title)}{body}</div>'


def _element(tag: str, text: str) -> str:
    return f"<{tag}><code>{html.escape(printable(text))}</code></{tag}>"


def _sheet(dataset: Dataset) -> str:
    png = io.BytesIO()
    contact_sheet(dataset, _IMAGES).save(png, "png")
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="The first images" src="data:image/png;base64,{data}">'


def _table(plan: Plan, schema: Schema) -> str:
    names = list(schema)[:_COLUMNS]
    lines = [[_element("th", name) for name in names]]
    for row in first_rows(plan, _ROWS):
        lines.append([_element("td", cell_text(row[name], schema[name])) for name in names])
    more = "<td>...</td>" * (len(schema) > _COLUMNS)
    return "<table>" + "".join(f"<tr>{''.join(line)}{more}</tr>" for line in lines) + "</table>"
