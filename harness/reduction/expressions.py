"""Writes what a case's function does as an expression of JAX's public functions.

A jaxpr would not do: a wrong formula or derivative rule is frozen into it, and it would never see the fix.
"""

import functools
import importlib
import inspect
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jax_conformance.harness.reduction.literals import Unprintable, array_source, param_source
from jax_conformance.harness.reduction.spelling import spec_source

LONGEST_EXPRESSION = 700
_PACKAGES = ("jax.lax", "jax.numpy", "jax.nn", "jax.random", "jax.scipy")
_LAZY_PACKAGES = ("jax.scipy.special", "jax.scipy.stats", "jax.scipy.linalg", "jax.scipy.sparse.linalg")
# These return a function, and a harness may apply them long before it is called.
_TRANSFORMS = ("vmap", "grad", "jacfwd", "jacrev")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "matmul": "@", "pow": "**"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@dataclass
class _State:
    # False within JAX, whose own calls are no part of the expression.
    is_recording: bool = False
    # The latest call that raised.
    failed: "_Named | None" = None


_state = _State()
_parameter_numbers = itertools.count(1)


class _Named:
    """An array or a function, with its expression. That is put off, since a callback is traced late."""

    # So that NumPy leaves `array * named` to this class.
    __array_ufunc__ = None

    def __init__(self, value: Any, text: Callable[[], str]) -> None:
        self._value, self._text = value, functools.cache(text)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return _recorded(self._value, args, keywords, lambda *words: f"{_source(self)}({', '.join(words)})")

    def __getattr__(self, name: str) -> Any:
        return _named(getattr(self._value, name), lambda: f"{_source(self)}.{name}")

    def __getitem__(self, index: Any) -> Any:
        return _recorded(operator.getitem, (self, index), {}, "{}[{}]".format)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self._value)))


def _operator(name: str, sign: str, *, is_reflected: bool = False) -> Callable[[_Named, Any], Any]:
    def spelling(left: str, right: str) -> str:
        # A power binds more tightly than a minus sign.
        return f"(({left}) {sign} {right})" if left.startswith("-") else f"({left} {sign} {right})"

    return lambda own, other: _recorded(
        getattr(operator, name), (other, own) if is_reflected else (own, other), {}, spelling
    )


for _name, _sign in _OPERATORS.items():
    setattr(_Named, f"__{_name}__", _operator(_name, _sign))
    setattr(_Named, f"__r{_name}__", _operator(_name, _sign, is_reflected=True))
for _name, _sign in _COMPARISONS.items():
    setattr(_Named, f"__{_name}__", _operator(_name, _sign))


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _named(tree: Any, text: Callable[[], str]) -> Any:
    def named(path: Any, leaf: Any) -> Any:
        is_named = isinstance(leaf, jax.Array) or _is_function(leaf)
        return _Named(leaf, lambda: text() + jax.tree_util.keystr(path)) if is_named else leaf

    return jax.tree.map_with_path(named, tree, is_leaf=callable)


def _parameter(tree: Any, name: str) -> Any:
    return _named(tree, lambda: name)


def _plain(tree: Any) -> Any:
    def plain(leaf: Any) -> Any:
        return leaf._value if isinstance(leaf, _Named) else getattr(leaf, "public_function", leaf)

    return jax.tree.map(plain, tree, is_leaf=callable)


class _Callback:
    """A function of the case's that JAX is given. It becomes a lambda."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.parameters = function, list[str]()
        self.result: Any = None

    def __call__(self, *args: Any) -> Any:
        self.parameters = [f"x{next(_parameter_numbers)}" for _ in args]
        return self.called(args)

    def called(self, args: Sequence[Any]) -> Any:
        named = [_parameter(arg, name) for arg, name in zip(args, self.parameters, strict=True)]
        was_recording, _state.is_recording = _state.is_recording, True
        try:
            self.result = self.function(*named)
        except Exception:
            self.result = _state.failed
            raise
        finally:
            _state.is_recording = was_recording
        return _plain(self.result)


def _recorded(
    function: Callable[..., Any], args: Any, keywords: Mapping[str, Any], spelling: Callable[..., str]
) -> Any:
    def traceable(arg: Any) -> Any:
        is_own = _is_function(arg) and not isinstance(arg, _Named) and not hasattr(arg, "public_function")
        return _Callback(arg) if is_own else arg

    args = jax.tree.map(traceable, args, is_leaf=callable)

    def text() -> str:
        return spelling(*map(_source, args), *(f"{key}={_source(each)}" for key, each in keywords.items()))

    was_recording, _state.is_recording = _state.is_recording, False
    try:
        return _named(function(*_plain(args), **_plain(keywords)), text)
    except Exception:
        _state.failed = _Named(None, text)
        raise
    finally:
        _state.is_recording = was_recording


def _source(value: Any) -> str:
    match value:
        case _Named():
            if len(text := value._text()) > LONGEST_EXPRESSION:
                raise Unprintable("so long an expression")
            return text
        case _Callback():
            parameters, body = ", ".join(value.parameters), _source(value.result)
            passes_on = re.fullmatch(rf"([\w.]+)\({parameters}\)", body)
            return passes_on[1] if passes_on else f"lambda {parameters}: {body}"
        case _ if hasattr(value, "public_name"):
            return str(value.public_name)
        case np.ndarray() | np.generic():
            return array_source(np.asarray(value))
        case NamedSharding():
            return spec_source(tuple(value.spec))
        case type():
            return param_source(np.dtype(value))
        case slice():
            return f"slice({_source(value.start)}, {_source(value.stop)}, {_source(value.step)})"
        case _ if value is ...:
            return "..."
        case float():
            return repr(float(value)) if np.isfinite(value) else param_source(value)
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case tuple() if not hasattr(jax.lax, type(value).__name__):
            return f"({', '.join(map(_source, value))}{',' if len(value) == 1 else ''})"
    return param_source(value)


def _is_default(function: Callable[..., Any], key: str, value: Any) -> bool:
    parameter = inspect.signature(function).parameters.get(key)
    return bool(parameter and type(value) is type(parameter.default) and value == parameter.default)


def _watched(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*args: Any, **keywords: Any) -> Any:
        if _state.is_recording:
            given = {key: each for key, each in keywords.items() if not _is_default(function, key, each)}
            return _recorded(function, args, given, lambda *words: f"{name}({', '.join(words)})")
        result = function(*_plain(args), **keywords)
        if name.removeprefix("jax.") in _TRANSFORMS:
            return lambda *xs: (watched(*args, **keywords) if _state.is_recording else result)(*xs)
        return result

    vars(watched).update(public_function=function, public_name=name)
    return watched


def _watch_module(module: Any, name: str) -> None:
    for key, value in list(vars(module).items()):
        if inspect.ismodule(value) and value.__name__ == f"{module.__name__}.{key}":
            _watch_module(value, f"{name}.{key}")
        elif _is_function(value) and not key.startswith("_"):
            setattr(module, key, _watched(value, f"{name}.{key}"))


def watch_public_functions() -> None:
    """For the rest of the process. It must come before the suite is imported, which keeps some in tables."""
    for name in _LAZY_PACKAGES:
        importlib.import_module(name)
    for name in _PACKAGES:
        _watch_module(importlib.import_module(name), "lax" if name == "jax.lax" else name)
    for name in (*_TRANSFORMS, "jvp", "vjp"):
        setattr(jax, name, _watched(getattr(jax, name), f"jax.{name}"))


def expressions(fn: Callable[..., Any], args: Mapping[str, np.ndarray]) -> list[str]:
    """One for each output, in the names of `args`. If a call raises, that call is the only one."""
    callback = _Callback(fn)
    callback.parameters, _state.failed = list(args), None
    try:
        jax.eval_shape(lambda *traced: callback.called(traced), *args.values())
    except Exception as error:
        if callback.result is None:
            raise Unprintable("a call that is not to a public function") from error
    return list(map(_renumbered_source, jax.tree.leaves(callback.result)))


def _renumbered_source(output: Any) -> str:
    """Empty if there is none, since only the output that is at fault needs one."""
    try:
        numbers = dict[str, str]()
        return re.sub(
            r"\bx\d+\b", lambda x: numbers.setdefault(x[0], f"x{len(numbers) + 1}"), _source(output)
        )
    except Unprintable:
        return ""
