"""One way to call dot_product_attention, and what that call must give, with its derivatives."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model.formats import product_bits
from jax_conformance.harness.semantics.composites.estimates import Estimate, accumulator, step_error
from jax_conformance.suites.nn._exponentials import Exponentials
from jax_conformance.suites.nn._judging import Shape

KEY_AXIS = (-1,)


def _transposed(matrices: Estimate) -> Estimate:
    return matrices.map(lambda array: array.swapaxes(-1, -2))


@dataclass(frozen=True)
class Attention:
    """The axes have JAX's letters: batch B, query heads N, key heads K, queries T, keys S, head size H."""

    dtype: str
    # T, S and H.
    size: tuple[int, int, int]
    # N and K.
    heads: tuple[int, int]
    # None for operands with no batch axis.
    batch: int | None
    # Shapes, such as "B1TS".
    bias: str | None = None
    mask: str | None = None
    causal: bool = False
    scale: float | None = None
    # Whose lengths are given: "query", "key" or "both".
    lengths: str | None = None
    window: int | tuple[int, int] | None = None
    residual: bool = False
    # At the default precision, the operands of a float32 product may be cut to bfloat16.
    precision: str = "highest"
    implementation: str | None = None

    @property
    def queries(self) -> int:
        return self.size[0]

    @property
    def keys(self) -> int:
        return self.size[1]

    @property
    def head_size(self) -> int:
        return self.size[2]

    @property
    def query_heads(self) -> int:
        return self.heads[0]

    @property
    def key_heads(self) -> int:
        return self.heads[1]

    def shape(self, letters: str) -> Shape:
        sizes = {
            "B": self.batch or 1,
            "N": self.query_heads,
            "K": self.key_heads,
            "T": self.queries,
            "S": self.keys,
            "H": self.head_size,
            "1": 1,
        }
        return tuple(sizes[letter] for letter in (letters if self.batch else letters[1:]))

    @property
    def varied(self) -> dict[str, Shape]:
        letters = {"query": "BTNH", "key": "BSKH", "value": "BSKH", "bias": self.bias}
        return {name: self.shape(each) for name, each in letters.items() if each}

    @property
    def names(self) -> list[str]:
        """Of the arguments, in order."""
        given = {
            "mask": self.mask,
            "query_seq_lengths": self.lengths in ("query", "both"),
            "key_value_seq_lengths": self.lengths in ("key", "both"),
        }
        return [*self.varied, *(name for name, is_given in given.items() if is_given)]

    @property
    def narrow(self) -> str:
        """The type of the products' operands."""
        return "bfloat16" if self.precision == "default" and product_bits() < 24 else self.dtype

    @property
    def factor(self) -> float:
        return 1 / math.sqrt(self.head_size) if self.scale is None else self.scale

    def __call__(self, *args: Any) -> Any:
        return jax.nn.dot_product_attention(
            **dict(zip(self.names, args, strict=True)),
            scale=self.scale,
            is_causal=self.causal,
            local_window_size=self.window,
            return_residual=self.residual,
            implementation=self.implementation,  # type: ignore[call-overload]
        )

    def is_query(self, args: dict[str, Any]) -> Any:
        """False in the padding. Like all that follows, with axes B, N, T and S."""
        return np.arange(self.queries)[:, None] < np.reshape(
            args.get("query_seq_lengths", np.inf), (-1, 1, 1, 1)
        )

    def visible(self, args: dict[str, Any]) -> Any:
        queries, keys = np.arange(self.queries)[:, None], np.arange(self.keys)
        visible = keys < np.reshape(args.get("key_value_seq_lengths", np.inf), (-1, 1, 1, 1))
        visible = visible & self.is_query(args) & args.get("mask", True) & (args.get("bias", 0) != -np.inf)
        # JAX documents neither the top left corner nor zeros in the padding, but its own code gives both.
        if self.causal:
            visible = visible & (keys <= queries)
        if self.window is not None:
            left, right = np.broadcast_to(self.window, 2)
            visible = visible & (queries - left <= keys) & (keys <= queries + right)
        return np.broadcast_to(visible, (self.batch or 1, self.query_heads, self.queries, self.keys))

    def has_no_key(self, args: dict[str, Any]) -> Any:
        """JAX documents no result for such a query."""
        return self.is_query(args) & ~self.visible(args).any(-1, keepdims=True)

    def by_position(self, array: np.ndarray) -> np.ndarray:
        """From heads before positions to JAX's order."""
        return array.swapaxes(1, 2) if self.batch else array.swapaxes(1, 2)[0]

    def _by_head(self, array: np.ndarray) -> Estimate:
        """The reverse, with a copy of a key head for each query head of its group."""
        heads_first = (array if self.batch else array[None]).swapaxes(1, 2)
        return Estimate.exact(heads_first.repeat(self.query_heads // heads_first.shape[1], 1), self.narrow)

    def _scores(self, query: Estimate, key: Estimate) -> Estimate:
        """In float32 at least. A kernel may scale the query first, in its own type."""
        wide = accumulator(self.narrow)
        if abs(math.frexp(self.factor)[0]) != 0.5:
            query = query.to(self.narrow)
        return replace(query, dtype=wide) @ _transposed(key) * Estimate.constant(self.factor, wide)

    def _exponentials(self, args: dict[str, Any], query: Estimate, key: Estimate) -> Exponentials:
        logits = self._scores(query, key)
        if self.bias:
            logits = logits + Estimate.exact(args["bias"], logits.dtype)
        return Exponentials(logits.where(self.visible(args), -np.inf), KEY_AXIS)

    def values(self, *given: np.ndarray) -> list[Estimate]:
        args = dict(zip(self.names, given, strict=True))
        query, key, value = map(self._by_head, given[:3])
        exps = self._exponentials(args, query, key)
        output = exps.shares.to(self.narrow).where(self.visible(args)) @ value
        results = [output.where(self.is_query(args)).free(self.has_no_key(args)).map(self.by_position)]
        if self.residual:
            residual = exps.logsumexp().to(self.dtype).free(exps.is_empty)
            results.append(residual.map(lambda array: self.by_position(array[..., 0])))
        return results

    def derivatives(self, *given: np.ndarray) -> list[Estimate]:
        count, narrow = len(self.names), self.narrow
        args = dict(zip(self.names, given[:count], strict=True))
        query, key, value = map(self._by_head, given[:3])
        d_query, d_key, d_value = map(self._by_head, given[count : count + 3])
        cotangent, visible = self._by_head(given[-1]), self.visible(args)
        exps = self._exponentials(args, query, key)
        # A backward pass may compute the shares again, as exp(logit - logsumexp).
        again = np.minimum(
            2 * exps.top.error + step_error(exps.top.dtype) * np.abs(exps.logsumexp().value), 1
        )
        shares = (
            replace(exps.shares, error=exps.shares.error + again * exps.shares.value)
            .to(narrow)
            .where(visible)
        )
        output = shares @ value

        d_logits = self._scores(d_query, key) + self._scores(query, d_key)
        if self.bias:
            d_logits = d_logits + Estimate.exact(given[-2], d_logits.dtype)
        d_logits = d_logits.where(visible)
        d_shares = shares * (d_logits - (exps.shares.where(visible) * d_logits).sum(KEY_AXIS))
        pushed = d_shares.where(visible) @ value + shares @ d_value

        in_logits = (shares * (cotangent @ _transposed(value) - (cotangent * output).sum(KEY_AXIS))).where(
            visible
        )
        scaled = (in_logits * Estimate.constant(self.factor, accumulator(narrow))).where(visible)
        pulled = [
            (scaled @ key).map(self.by_position),
            self._of_groups(_transposed(scaled) @ query),
            self._of_groups(_transposed(shares) @ cotangent),
        ]
        if self.bias:
            shared = tuple(axis for axis, letter in enumerate(self.bias) if letter == "1")
            pulled.append(in_logits.sum(shared).map(lambda array: array.reshape(self.varied["bias"])))
        return [pushed.free(self.has_no_key(args)).map(self.by_position), *pulled]

    def _of_groups(self, gradient: Estimate) -> Estimate:
        """Summed over the query heads that share a key head."""
        grouped = gradient.map(lambda array: array.reshape(len(array), self.key_heads, -1, *array.shape[2:]))
        return grouped.sum((2,)).map(lambda array: self.by_position(array[:, :, 0]))
