"""Tables and plots as one self-contained HTML page."""

from collections.abc import Sequence
from importlib import resources

from cluster.common.errors import redacted
from trainers.output.sections import Part, as_text


def page(name: str, summary: str, synthetic: bool, parts: Sequence[Part]) -> bytes:
    """Everything that came from the data is escaped."""
    import jinja2

    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["text"] = as_text
    source = resources.files("trainers.output").joinpath("page.jinja").read_text()
    html = templates.from_string(source).render(
        name=name, summary=redacted(summary), synthetic=synthetic, parts=parts
    )
    return html.encode()
