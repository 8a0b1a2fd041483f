"""Edits the text of a limitations table, and keeps what its owner wrote."""

import difflib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.container import OutOfOrderTableProxy
from tomlkit.items import AoT, Array, Table

# A string of any of TOML's four kinds, which may hold a #, or else a comment.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}' r"|'''.*?'{3,5}" r'|"(?:\\.|[^"\\])*"' r"|'[^']*'" r"|(#[^\n]*)", re.DOTALL
)


def inline(value: Any, *, is_nested: bool = False) -> Any:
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
        return array.multiline(of_tables and not is_nested)
    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: inline(item, is_nested=True) for key, item in value.items()})
    return table


def _table(body: Mapping[str, Any]) -> Table:
    table = tomlkit.table()
    table.update({key: inline(value) for key, value in body.items()})
    return table


def with_entry(text: str, name: str, body: Mapping[str, Any]) -> str:
    return f"{text.rstrip()}\n\n{tomlkit.dumps({name: _table(body)})}"


def replace_clauses(entry: Any, key: str, replacements: Mapping[int, Sequence[Mapping[str, Any]]]) -> None:
    """Puts any number of clauses in the place of each numbered one. The others stay as they were typed."""
    match = entry[key]
    if isinstance(match, Table) and not match.is_super_table():
        tables = tomlkit.aot()
        tables.extend(map(_table, replacements[0]))
        entry[key] = tables if len(tables) > 1 else tables[0]
        return
    if not isinstance(match, Array | AoT):
        entry[key] = inline(list(replacements[0]))
        return
    for position, clauses in sorted(replacements.items(), reverse=True):
        for offset, clause in enumerate(clauses):
            item = _table(clause) if isinstance(match, AoT) else inline(clause)
            if offset:
                match.insert(position + offset, item)
            else:
                match[position] = item
        if not clauses:
            del match[position]


def without_entry(text: str, name: str) -> str:
    document = tomlkit.parse(text)
    entry: Any = document[name]
    if isinstance(entry, OutOfOrderTableProxy):
        del document[name]
        return tomlkit.dumps(document)
    # Deleting the whole table would take along the comments that stand above the next one.
    for key in list(entry):
        del entry[key]
    key = rf"""["']?{re.escape(name)}["']?"""
    header = rf"^[ \t]*(?:\[[ \t]*{key}[ \t]*\]|{key}[ \t]*=[ \t]*\{{[ \t]*\}})[ \t]*\n?"
    # Strings are matched too, so that a line like the header inside one is left alone.
    pattern = re.compile(f"(?P<header>{header})|{_STRING_OR_COMMENT.pattern}", re.DOTALL | re.MULTILINE)
    return pattern.sub(lambda found: "" if found["header"] else found[0], tomlkit.dumps(document))


def _comments(text: str) -> list[tuple[int, str]]:
    """Each with the number of its line, from 0."""
    found, line, position = [], 0, 0
    for token in _STRING_OR_COMMENT.finditer(text):
        if token[1]:
            line, position = line + text.count("\n", position, token.start()), token.start()
            found.append((line, token[1].rstrip()))
    return found


def with_comments_of(old: str, new: str) -> str:
    """Puts back each comment that an edit dropped, above the line that it was about or its successor."""
    comments = _comments(old)
    lost = Counter(comment for _, comment in comments) - Counter(comment for _, comment in _comments(new))
    if not lost:
        return new
    before, after = old.split("\n"), new.split("\n")
    kept: set[int] = set()
    moved_to = []
    for change, start, stop, first, _ in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        kept.update(range(start, stop) if change == "equal" else ())
        moved_to += [first + (line - start if line in kept else 0) for line in range(start, stop)]
    above = defaultdict(list)
    for line, comment in comments:
        if line not in kept and lost[comment]:
            lost[comment] -= 1
            about = next((n for n in range(line, len(before)) if re.match(r"\s*[^\s#]", before[n])), line)
            above[moved_to[about]].append(re.findall(r"^[ \t]*", before[line])[0] + comment)
    return "\n".join(each for n in range(len(after) + 1) for each in (*above[n], *after[n : n + 1]))
