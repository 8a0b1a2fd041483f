"""Reads limitations tables. A mistake is reported with its file, entry and key."""

import json
import math
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.accuracy import Accuracy, Figure, Function
from jax_conformance.harness.model.comparators import Accumulated, Close, Comparator, Exact, Residual, Ulp
from jax_conformance.harness.model.declarations import label
from jax_conformance.harness.model.deviations import KINDS
from jax_conformance.harness.model.errors import UsageError, suggestion
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.measures import Measure
from jax_conformance.harness.model.observations import BACKEND_STAGES
from jax_conformance.harness.model.uses import Feature, Globs
from jax_conformance.harness.semantics.widening import FUNCTIONS
from jax_conformance.harness.tables.bounds import RELATIONS, Interval, Limits, ValueSet
from jax_conformance.harness.tables.classification import (
    NATURES,
    SEVERITIES,
    default_nature,
    default_severity,
)
from jax_conformance.harness.tables.schema import (
    CASE_KEYS,
    EXPECTATIONS,
    Bound,
    ExpectedError,
    Limitation,
    Match,
    Range,
    Table,
)

FORMAT = 1
MAX_TABLE_BYTES = 5_000_000
COMPARATORS = {"exact": Exact, "ulp": Ulp, "accumulated": Accumulated, "residual": Residual, "close": Close}

ACCURACY_KEYS = ("ulps", "ulps_at_highest", "float64")
_TOP_KEYS = ("device_kind", "inherits", "kept_by")
_ENTRY_KEYS = (
    "match",
    "expect",
    "severity",
    "nature",
    "reason",
    "error",
    "assert",
    "bound",
    "unbounded",
    "intermittent",
    "example",
    "link",
    "measured",
    "documented",
    # Stored tables name an entry's layer so. It lends the entry to no other table.
    "shared",
    *ACCURACY_KEYS,
)
_UNLESS_KEYS = (*CASE_KEYS, "params", "x64")
_GLOB_KEYS = (*CASE_KEYS, "input", "check", "device_kind")
_MATCH_KEYS = (*_UNLESS_KEYS, "uses", "unless", "input", "check", "device_kind", "jax")
_SIZE_KEYS = ("error", "absolute", "relative", "share")
_LIMIT_KEYS = (*_SIZE_KEYS, "observed", "expected", "args")
_NOUNS = {str: "text in quotes", bool: "true or false", dict: "a table", float: "a number"}


class EntryError(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"key {key!r}: {problem}" if key else problem)


def load_table(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UsageError(f"{path}: a table may have at most {MAX_TABLE_BYTES:,} bytes")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    if (version := document.pop("format", FORMAT)) != FORMAT:
        raise UsageError(f"{path}: format {version!r} is unknown; this release reads format {FORMAT}")
    loose = {key: document.pop(key) for key, value in list(document.items()) if not _has_keys(value)}
    try:
        top = {key: _globs(key, value) for key, value in _table("", loose, _TOP_KEYS).items()}
    except EntryError as error:
        raise UsageError(f"{path}: above the first entry, {error}") from error
    entries = []
    for name, body in document.items():
        try:
            entries.append(_only_for(top.get("device_kind", ()), _entry(name, str(path), body)))
        except (EntryError, UsageError) as error:
            raise UsageError(f"{path}: entry [{name}], {error}") from error
    return Table(path, entries, top.get("inherits", ()), top.get("kept_by", ()))


def _has_keys(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_has_keys, value)))


def _only_for(globs: Globs, entry: Limitation) -> Limitation:
    """The table's own `device_kind` goes into each clause that has none."""
    return replace(
        entry, match=[replace(each, device_kind=each.device_kind or globs) for each in entry.match]
    )


def _typed(key: str, value: Any, wanted: type) -> Any:
    if type(value) is not wanted and not (wanted is float and type(value) is int):
        raise EntryError(key, f"must be {_NOUNS[wanted]}, not {value!r}")
    return value


def _table(key: str, value: Any, allowed: Sequence[str], required: Sequence[str] = ()) -> dict[str, Any]:
    prefix = f"{key}." if key else ""
    table = {name.lower(): item for name, item in _typed(key, value, dict).items()}
    if len(table) < len(value):
        raise EntryError(key, "has two keys that differ only in letter case")
    for name in table:
        if name not in allowed:
            raise EntryError(prefix + name, f"unknown key{suggestion(name, allowed)}")
    for name in required:
        if name not in table:
            raise EntryError(prefix + name, "is missing")
    return table


def _choice(key: str, value: Any, choices: Iterable[str]) -> str:
    word: str = _typed(key, value, str).strip().lower()
    if word not in choices:
        raise EntryError(key, f"unknown value {value!r}{suggestion(word, choices)}")
    return word


def _optional_choice(table: Mapping[str, Any], key: str, choices: Iterable[str]) -> str:
    return _choice(key, table[key], choices) if key in table else ""


def _one_or_more(key: str, value: Any) -> list[Any]:
    if value == []:
        raise EntryError(key, "an empty list matches nothing")
    return value if isinstance(value, list) else [value]


def _texts(key: str, value: Any) -> tuple[str, ...]:
    return tuple(" ".join(_typed(key, item, str).split()) for item in _one_or_more(key, value))


def _globs(key: str, value: Any) -> Globs:
    return tuple(text.lower() for text in _texts(key, value))


def _entry(name: str, file: str, body: Any) -> Limitation:
    _typed("", body, dict)
    if misplaced := body.keys() & {"inherits", "kept_by"}:
        raise EntryError(misplaced.pop(), "must stand above the first entry")
    table = _table("", body, _ENTRY_KEYS, required=("match", "expect", "reason"))
    expect = _choice("expect", table["expect"], EXPECTATIONS)
    bounds_accuracy = expect == "assert" and "bound" in table and "assert" not in table
    for key in ("error", "assert"):
        if (key in table) != (expect == key and not bounds_accuracy):
            raise EntryError(key, f'goes with expect = "{key}", and that needs it')
    if "bound" in table and expect != "wrong" and not bounds_accuracy:
        raise EntryError("bound", 'goes only with expect = "wrong", or in place of `assert`')
    if "unbounded" in table and expect != "wrong":
        raise EntryError("unbounded", 'goes only with expect = "wrong"')
    for key in ACCURACY_KEYS:
        if key in table and expect != "accuracy":
            raise EntryError(key, 'goes only with expect = "accuracy"')
    words = {
        key: " ".join(_typed(key, table.get(key, ""), str).split())
        for key in ("reason", "link", "measured", "unbounded")
    }
    if not words["reason"]:
        raise EntryError("reason", "is empty; say what causes the limitation")
    scope = _one_or_more("match", table["match"])
    clauses = [parse_clause(clause) for clause in scope]
    if expect not in ("wrong", "assert") and any(clause.check for clause in clauses):
        raise EntryError("match.check", 'goes only with expect = "wrong" or "assert"')
    decisive = ("error", "assert", "example", *ACCURACY_KEYS)
    written = {"match": scope} | {key: table[key] for key in decisive if key in table}
    if "bound" in table:
        written["bound"] = _one_or_more("bound", table["bound"])
    documented = _typed("documented", table.get("documented", False), bool)
    return Limitation(
        name,
        file,
        clauses,
        expect,
        words["reason"],
        error=_expected_error(table["error"]) if expect == "error" else None,
        custom_assert=_custom_assert(table["assert"]) if "assert" in table else None,
        bounds=[_bound(each, expect) for each in written["bound"]] if "bound" in table else None,
        accuracy=_accuracy(name, table, clauses) if expect == "accuracy" else None,
        unbounded=words["unbounded"],
        intermittent=_typed("intermittent", table.get("intermittent", False), bool),
        examples=_globs("example", table["example"]) if "example" in table else (),
        severity=_optional_choice(table, "severity", SEVERITIES) or default_severity(expect),
        nature=_optional_choice(table, "nature", NATURES) or default_nature(documented),
        link=words["link"],
        measured=words["measured"],
        documented=documented,
        layer=_typed("shared", table.get("shared", ""), str).lower(),
        # Results are JSON, which has no infinity and no dates.
        written=json.loads(json.dumps(written, default=str), parse_constant=str),
    )


def parse_clause(clause: Any) -> Match:
    if "program" in map(str.lower, _typed("match", clause, dict)):
        table = _table("match", clause, ("program", "message", "check", "device_kind", "jax"))
        message = " ".join(_typed("match.message", table.get("message", ""), str).split())
        return replace(
            _match("match", table), program=_globs("match.program", table["program"]), message=message
        )
    if not (table := _table("match", clause, (*_MATCH_KEYS, "program"))):
        raise EntryError("match", 'is empty; to match every case, say id = "*"')
    return _match("match", table)


def _match(parent: str, table: Mapping[str, Any]) -> Match:
    try:
        versions = SpecifierSet(_typed(f"{parent}.jax", table.get("jax", ""), str))
    except InvalidSpecifier as error:
        raise EntryError(
            f"{parent}.jax", f'{table["jax"]!r} is not a version range such as ">=0.10,<0.11"'
        ) from error
    globs = {key: _globs(f"{parent}.{key}", value) for key, value in table.items() if key in _GLOB_KEYS}
    exceptions = _one_or_more(f"{parent}.unless", table["unless"]) if "unless" in table else []
    params = _typed(f"{parent}.params", table.get("params", {}), dict)
    return Match(
        fields={key: globs[key] for key in CASE_KEYS if key in globs},
        params={name.lower(): _parameter(f"{parent}.params.{name}", v) for name, v in params.items()},
        x64=_typed(f"{parent}.x64", table["x64"], bool) if "x64" in table else None,
        uses=_feature(f"{parent}.uses", table["uses"]) if "uses" in table else None,
        unless=tuple(_exception(f"{parent}.unless", each) for each in exceptions),
        input=globs.get("input", ()),
        check=globs.get("check", ()),
        device_kind=globs.get("device_kind", ()),
        jax=versions,
    )


def _exception(key: str, value: Any) -> Match:
    if not (table := _table(key, value, _UNLESS_KEYS)):
        raise EntryError(key, "is empty, and would leave no case")
    return _match(key, table)


def _feature(key: str, value: Any) -> Feature:
    if not value or not isinstance(value, dict):
        raise EntryError(key, 'must be a table such as { primitive = "sort" } or { dtype = "complex*" }')
    table = _table(key, value, ("primitive", "dtype"))
    sides = {name: _globs(f"{key}.{name}", item) for name, item in table.items()}
    return Feature(sides.get("primitive", ()), sides.get("dtype", ()))


def _bound(value: Any, expect: str) -> Bound:
    table = _table("bound", value, (*_LIMIT_KEYS, *(key for key in _MATCH_KEYS if key != "uses")))
    if table.keys().isdisjoint((*_LIMIT_KEYS, "check")):
        raise EntryError("bound", f"limits nothing; give one of {', '.join(_LIMIT_KEYS)}")
    # `check` calls right what such an entry allows, so it must not allow just any value.
    if expect == "assert" and table.keys().isdisjoint(("error", "absolute", "relative")):
        raise EntryError("bound", 'with expect = "assert", needs `error`, `absolute` or `relative`')
    sizes = {key: _typed(f"bound.{key}", table[key], float) for key in _SIZE_KEYS if key in table}
    for key, size in sizes.items():
        if not 0 <= size < math.inf or (key == "share" and size > 1):
            wanted = "a fraction from 0 to 1" if key == "share" else "a finite number of 0 or more"
            raise EntryError(f"bound.{key}", f"must be {wanted}, not {size!r}")
    args = _typed("bound.args", table.get("args", {}), dict)
    if not all(position.isdecimal() for position in args):
        raise EntryError("bound.args", 'takes positions from 0, as in args = { 0 = "subnormal" }')
    limits = Limits(
        **sizes,
        observed=_value_set("bound.observed", table.get("observed"), (*KINDS, *RELATIONS)),
        expected=_value_set("bound.expected", table.get("expected"), KINDS),
        args={int(place): _value_set(f"bound.args.{place}", item, KINDS) for place, item in args.items()},
    )
    return Bound(_match("bound", {key: item for key, item in table.items() if key in _MATCH_KEYS}), limits)


def _value_set(key: str, value: Any, words: Sequence[str]) -> ValueSet:
    def member(item: Any) -> str | Interval:
        if isinstance(item, str):
            return _choice(key, item, words)
        ends = _ends(key, item) if isinstance(item, dict) else dict.fromkeys(("min", "max"), item)
        interval = Interval(**{name: _typed(key, end, float) for name, end in ends.items()})
        if not ends or not interval.min <= interval.max:
            raise EntryError(key, f'{item!r} is no interval; give `min`, `max` or both, or say "nan"')
        return interval

    return () if value is None else tuple(map(member, _one_or_more(key, value)))


def _ends(key: str, value: Any) -> dict[str, float]:
    ends = _table(key, value, ("min", "max"))
    return {name: _typed(f"{key}.{name}", end, float) for name, end in ends.items()}


def _parameter(key: str, value: Any) -> Globs | Range:
    if isinstance(value, dict):
        table = _table(key, value, ("min", "max", "square"))
        square = _typed(f"{key}.square", table.pop("square"), bool) if "square" in table else None
        return Range(**_ends(key, table), square=square)
    values = _one_or_more(key, value)
    if not all(isinstance(item, str | int | float) for item in values):
        raise EntryError(key, 'write each value as case ids do, such as "8x9" for a shape')
    return tuple(label(item).lower() for item in values)


def _accuracy(name: str, table: Mapping[str, Any], clauses: Sequence[Match]) -> Accuracy:
    if any(clause != Match(device_kind=clause.device_kind, jax=clause.jax) for clause in clauses):
        raise EntryError("match", 'with expect = "accuracy", takes only `device_kind` and `jax`')
    figures = {}
    for key in ("ulps", "ulps_at_highest"):
        for dtype, row in _table(key, table.get(key, {}), dtypes.FLOAT).items():
            for function, ulps in _table(f"{key}.{dtype}", row, FUNCTIONS).items():
                if not 0 <= _typed(place := f"{key}.{dtype}.{function}", ulps, float) < math.inf:
                    raise EntryError(place, f"must be a finite number of 0 or more, not {ulps!r}")
                figures[Function(function, dtype, key == "ulps_at_highest")] = Figure(ulps, name)
    in_pairs = _optional_choice(table, "float64", ["two-float32"])
    if not figures and not in_pairs:
        raise EntryError("ulps", "is missing; give figures such as ulps.float32 = { exp = 116 }")
    return Accuracy(figures, name if in_pairs else "")


def _expected_error(value: Any) -> ExpectedError:
    table = _table("error", value, ("type", "message", "stage"), required=("type", "message"))
    messages = _texts("error.message", table["message"])
    if not all(messages):
        raise EntryError("error.message", "is empty; quote a part of the message")
    stage = _choice("error.stage", table["stage"], BACKEND_STAGES) if "stage" in table else None
    return ExpectedError(_texts("error.type", table["type"]), messages, stage)


def _custom_assert(value: Any) -> Callable[[Measure], bool]:
    arguments: Mapping[str, Any] = {key.lower(): item for key, item in _typed("assert", value, dict).items()}
    name = arguments.get("comparator")
    if name is None:
        raise EntryError("assert.comparator", "is missing")
    if factory := load_name(_typed("assert.comparator", name, str), "comparators"):
        if not (isinstance(factory, type) and issubclass(factory, Comparator)):
            raise EntryError("assert.comparator", f"{name} is not a subclass of jax_conformance.Comparator")
    elif (name := _choice("assert.comparator", name, [*COMPARATORS, "limit"])) == "limit":
        # Stored tables have it. As `error` in a bound, it limits any check in that check's own unit.
        table = _table("assert", value, ("comparator", "error"), required=("error",))
        limit = _typed("assert.error", table["error"], float)
        return lambda measure: measure.error <= limit
    else:
        factory = COMPARATORS[name]
    kinds: dict[str, Any] = {f.name: f.type for f in fields(factory) if f.name != "scale"}
    given = {
        key: item for key, item in _table("assert", value, ["comparator", *kinds]).items() if key in kinds
    }
    for key, item in given.items():
        if kinds[key] in _NOUNS:
            _typed(f"assert.{key}", item, kinds[key])
    try:
        comparator = factory(**{k: tuple(v) if isinstance(v, list) else v for k, v in given.items()})
    except (TypeError, ValueError) as error:
        raise EntryError("assert", str(error)) from error
    return lambda measure: measure.rejudge is not None and measure.rejudge(comparator).ok
