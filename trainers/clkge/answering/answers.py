"""The answers to one question, in Python and on the terminal."""

from collections.abc import Iterable
from typing import Any

from cluster.common.shell import say, say_warnings, show
from trainers.output.sections import Section
from trainers.output.terminal import print_sections


class Answers(list[dict[str, Any]]):
    """A list of rows. `about` has the question as it was understood, the model and warnings."""

    def __init__(self, rows: Iterable[dict[str, Any]], about: dict[str, Any]) -> None:
        super().__init__(rows)
        self.about = about

    def as_json(self) -> dict[str, Any]:
        return {"answers": list(self), "about": self.about}


def print_predictions(answers: Answers) -> None:
    question = ", ".join(_asked(answers, role) or "?" for role in ("head", "relation", "tail"))
    rows = [[_named(a), a["rank"], a["score"], "yes" if a["known"] else ""] for a in answers]
    _print(answers, f"({question})", ["", "Rank", "Score", "Known"], rows)


def print_neighbours(answers: Answers) -> None:
    rows = [[_named(answer), answer["rank"], answer["similarity"]] for answer in answers]
    _print(answers, f"Nearest to {_asked(answers, 'entity')}", ["", "Rank", "Similarity"], rows)


def print_vectors(answers: Answers) -> None:
    """Print a line of tab-separated numbers for each. The names go to standard error."""
    for answer in answers:
        say(f"{answer['kind'].capitalize()}: {_named(answer, 'name')}")
        show("\t".join(f"{number:.9g}" for number in answer["embedding"]))
    say_warnings(answers.about["warnings"])


def _print(answers: Answers, title: str, columns: list[str], rows: list[list[Any]]) -> None:
    print_sections(
        [Section(title, columns, rows, "No entity is left.")], answers.about["synthetic"]
    )
    say_warnings(answers.about["warnings"])


def _asked(answers: Answers, role: str) -> str | None:
    name = answers.about[role]
    return answers.about["labels"].get(name, name)


def _named(answer: dict[str, Any], key: str = "entity") -> str:
    return f"{answer['label']} ({answer[key]})" if answer.get("label") else answer[key]
