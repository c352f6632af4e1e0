"""Answers as files, which also say what was asked and what to beware of."""

import json
from os import PathLike
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from trainers.output.tables import format_of, table_bytes

QUESTION = ("time", "subject", "relation", "object")


def about(answers: pa.Table) -> dict[str, Any]:
    """The question, dates, model and warnings that belong to a table of answers."""
    return json.loads(answers.schema.metadata[b"about"])


def with_about(answers: pa.Table, content: dict[str, Any]) -> pa.Table:
    return answers.replace_schema_metadata({"about": json.dumps(content)})


def warnings_column(texts: list[str], positions: Any) -> pa.Array:
    """Long texts on millions of rows would overflow the offsets of a plain string column."""
    return pa.array(texts, pa.large_string()).take(positions)


def answer_file_at(out: Url, queries: Any = None) -> Folder:
    """Check the place before any work is done."""
    file = Folder.for_results(out)
    format_of(file.name)
    if isinstance(queries, str | PathLike) and file == Folder.at(queries):
        raise InputError(f"The answers would replace the queries in {file}. Choose another --out.")
    return file


def write_answers(answers: pa.Table, file: Folder) -> None:
    """Write the answers of many queries, or of one question in the same layout."""
    content, rows = about(answers), len(answers)
    if "query" not in answers.column_names:
        answers = answers.add_column(0, "query", pa.repeat(0, rows))
        for name in QUESTION:
            if name in content and name not in answers.column_names:
                value = content[name]
                value = pa.scalar(value, "str") if value is None else value
                answers = answers.append_column(name, pa.repeat(value, rows))
        texts = [" ".join(content["warnings"])]
        answers = answers.append_column("warnings", warnings_column(texts, pa.repeat(0, rows)))
    file_format = format_of(file.name)
    if file_format == "csv" and "evidence" in answers.column_names:
        position = answers.column_names.index("evidence")
        answers = answers.set_column(position, "evidence", evidence_as_text(answers["evidence"]))
    file.parent.write(file.name, table_bytes(answers, file_format))


def account_of(answers: pa.Table, file: Folder) -> dict[str, Any]:
    """What a command says of the file that it has written for many queries."""
    told = {key: about(answers)[key] for key in ("queries", "skipped", "unknown", "warnings")}
    return {"out": str(file), "rows": len(answers), **told}


def evidence_as_text(evidence: pa.ChunkedArray) -> pa.Array:
    """Write each list of events as `time | subject | relation | object; ...`, for a CSV file.

    An outlook's events go on with their count and their links, and a path's with `via NAME`.
    """
    lists = evidence.combine_chunks()
    fields = dict(zip(lists.type.value_type.names, lists.values.flatten(), strict=True))
    if "links" in fields:
        links = pc.binary_join(fields["links"], " ")
        fields["links"] = pc.if_else(pc.equal(links, ""), None, links)
    if "via" in fields:
        fields["via"] = pc.binary_join_element_wise("via", fields["via"], " ")
    texts = [field.cast("str") for field in fields.values()]
    events = pc.binary_join_element_wise(*texts, " | ", null_handling="skip")
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, events), "; ")
