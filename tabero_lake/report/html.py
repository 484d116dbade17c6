"""Fills the HTML templates. Every value is escaped, so users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("tabero_lake.report"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["number"] = "{:,}".format
_TEMPLATES.filters["percent"] = "{:.1%}".format
_TEMPLATES.filters["short"] = lambda value: "" if value is None else f"{value:.4g}"


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)
