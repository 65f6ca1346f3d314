"""The results as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from pathlib import Path

import jinja2

from kforge.tuning import names
from kforge.tuning.report import summary
from kforge.tuning.report.plots import Plots
from kforge.tuning.standings import Reports


def as_html(reports: Reports) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.jinja")
    return template.render(reports=reports, names=names, summary=summary, Plots=Plots)
