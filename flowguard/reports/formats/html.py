"""The HTML report: one file that loads nothing from outside.

Text from traffic reaches the page escaped or as JSON, and its script only ever sets it as text.
"""

import base64
import hashlib
from importlib.resources import files
from typing import Any, BinaryIO

from flowguard.reports import overview, reading
from flowguard.reports.answer import answer
from flowguard.reports.formats import Format
from flowguard.reports.json_lines import compact_json
from flowguard.reports.page.data import page_data, search_index, top_hosts
from flowguard.reports.page.flows import BENIGN_FLOWS
from flowguard.reports.result import Result
from flowguard.reports.text import printable
from flowguard.version import __version__

# They become one script, in this order.
SCRIPTS = ("elements", "address", "search", "tables", "incidents", "cases", "timeline", "report")


def write_page(result: Result, stream: BinaryIO) -> None:
    import jinja2

    result = result.with_whole_cases()
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in SCRIPTS)])
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"printable": printable, "number": "{:,}".format}
    page = environment.from_string(_asset("report.html.jinja")).render(
        result=result,
        overview=overview,
        reading=reading,
        answer=answer(result),
        beside_headline=overview.beside_headline(result),
        troubled=sorted(filter(reading.trouble, result.inputs), key=reading.is_incomplete, reverse=True),
        benign_limit=BENIGN_FLOWS,
        version=__version__,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_embedded(page_data(result)),
        index=_embedded(search_index(result)),
        sources=top_hosts(result.incidents, "sources"),
        targets=top_hosts(result.incidents, "targets"),
    )
    stream.write(page.encode())


def _asset(name: str) -> str:
    return (files("flowguard.reports") / "assets" / name).read_text("utf-8")


def _embedded(value: Any) -> str:
    """JSON that cannot end the element that holds it."""
    return compact_json(_printable(value)).replace("<", "\\u003c")


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _printable(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_printable(member) for member in value]
    return printable(value) if isinstance(value, str) else value


FORMAT = Format(write_page, write_page, other_suffixes=(".htm",))
