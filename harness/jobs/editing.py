"""Edits the text of a limitations table, and keeps what its owner wrote."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array

# A string of any of TOML's four kinds, which may hold a #, or else a comment.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}' r"|'''.*?'{3,5}" r'|"(?:\\.|[^"\\])*"' r"|'[^']*'" r"|(#[^\n]*)", re.DOTALL
)


def inline(value: Any) -> Any:
    """As one line of TOML, or one for each of several tables."""
    if isinstance(value, str):
        # tomlkit spells some control characters as only TOML 1.1 does.
        return tomlkit.value(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))
    if isinstance(value, list):
        of_tables = isinstance(value[0], Mapping)
        if of_tables and len(value) == 1:
            return inline(value[0])
        array = tomlkit.array()
        array.extend(map(inline, value))
        return array.multiline(of_tables)
    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: inline(item) for key, item in value.items()})
    return table


def with_entry(text: str, name: str, body: Mapping[str, Any]) -> str:
    table = tomlkit.table()
    table.update({key: inline(value) for key, value in body.items()})
    return f"{text.rstrip()}\n\n{tomlkit.dumps({name: table})}"


def replace_clauses(entry: Any, key: str, replacements: Mapping[int, Sequence[Mapping[str, Any]]]) -> None:
    """Puts any number of clauses in the place of each numbered one. The others stay as they were typed."""
    match = entry[key]
    if not isinstance(match, Array | AoT):
        entry[key] = inline(list(replacements[0]))
        return
    for position, clauses in sorted(replacements.items(), reverse=True):
        for offset, clause in enumerate(clauses):
            item = inline(clause)
            if isinstance(match, AoT):
                item = tomlkit.table()
                item.update({name: inline(value) for name, value in clause.items()})
            if offset:
                match.insert(position + offset, item)
            else:
                match[position] = item
        if not clauses:
            del match[position]


def without_entry(text: str, name: str) -> str:
    document = tomlkit.parse(text)
    # Deleting the whole table would take along the comments that stand above the next one.
    entry: Any = document[name]
    for key in list(entry):
        del entry[key]
    key = rf"""["']?{re.escape(name)}["']?"""
    header = rf"(?m)^[ \t]*(\[[ \t]*{key}[ \t]*\]|{key}[ \t]*=[ \t]*\{{[ \t]*\}})[ \t]*\n?"
    return re.sub(header, "", tomlkit.dumps(document))


def _comments(text: str) -> list[tuple[int, str]]:
    """Each with the number of its line, from 0."""
    found, line, position = [], 0, 0
    for token in _STRING_OR_COMMENT.finditer(text):
        if token[1]:
            line, position = line + text.count("\n", position, token.start()), token.start()
            found.append((line, token[1].rstrip()))
    return found


def with_comments_of(old: str, new: str) -> str:
    """Puts back each comment that an edit dropped, on a line of its own where the edit was."""
    comments = _comments(old)
    lost = Counter(comment for _, comment in comments) - Counter(comment for _, comment in _comments(new))
    if not lost:
        return new
    before, after, lines = old.split("\n"), new.split("\n"), []
    for change, start, stop, first, last in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        for line, comment in comments if change != "equal" else ():
            if start <= line < stop and lost[comment]:
                lost[comment] -= 1
                lines.append(re.findall(r"^[ \t]*", before[line])[0] + comment)
        lines += after[first:last]
    return "\n".join(lines)
