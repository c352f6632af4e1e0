"""Tables on the terminal."""

from collections.abc import Sequence

from cluster.common.shell import printable
from trainers.output.sections import Part, Section, as_text

LOG_WIDTH = 140  # A job's log scrolls sideways, so its tables need not fit 80 columns.


def print_sections(sections: Sequence[Part], synthetic: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    for section in (part for part in sections if isinstance(part, Section)):
        title = f"{section.title} (synthetic data)" if synthetic else section.title
        if not section.rows:
            console.print(printable(f"{title}. {section.note}"))
            continue
        table = Table(
            title=Text(printable(title)),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            collapse_padding=True,
        )
        for index, column in enumerate(section.columns):
            table.add_column(
                printable(column), justify="right" if index else "left", overflow="fold"
            )
        for row in section.rows:
            table.add_row(*(printable(as_text(cell)) for cell in row))
        console.print(table)
