"""Searches for the best sequence or the nearest item."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .inputs import Program, integers, normal, weights


def crf_viterbi(seed: int) -> Program:
    """The best tags of a linear-chain CRF, and their log probability."""

    def decode(transitions, emissions):
        def forward(state, emission):
            best, total = state
            candidates = best[:, None] + transitions
            total = jax.nn.logsumexp(total[:, None] + transitions, axis=0) + emission
            return (candidates.max(0) + emission, total), candidates.argmax(0)

        (best, total), pointers = lax.scan(forward, (emissions[0], emissions[0]), emissions[1:])
        first, rest = lax.scan(lambda tag, back: (back[tag], tag), best.argmax(), pointers, reverse=True)
        return jnp.append(first, rest), best.max() - jax.nn.logsumexp(total)

    rng = np.random.default_rng(seed)
    return decode, (normal(rng, 9, 9), normal(rng, 20, 9, scale=2))


def beam_search(seed: int) -> Program:
    beams, steps, vocabulary, width = 4, 8, 40, 24

    def search(params, context):
        def extend(t, state):
            sequences, scores, hidden = state
            hidden = jnp.tanh(params["embedding"][sequences[:, t]] + hidden @ params["recurrent"])
            candidates = scores[:, None] + jax.nn.log_softmax(3 * hidden @ params["head"])
            scores, best = lax.top_k(candidates.ravel(), beams)
            parents, tokens = jnp.divmod(best, vocabulary)
            return sequences[parents].at[:, t + 1].set(tokens), scores, hidden[parents]

        scores = jnp.full(beams, -1e9).at[0].set(0)
        start = jnp.zeros((beams, steps + 1), jnp.int32), scores, jnp.tile(context, (beams, 1))
        sequences, scores, _ = lax.fori_loop(0, steps, extend, start)
        return sequences, scores / ((5 + steps) / 6) ** 0.6

    rng = np.random.default_rng(seed)
    params = {
        "embedding": normal(rng, vocabulary, width),
        "recurrent": weights(rng, width, width),
        "head": weights(rng, width, vocabulary),
    }
    return search, (params, normal(rng, width))


def nearest_neighbours(seed: int) -> Program:
    """Classification by a vote of the five items of greatest cosine similarity."""

    def classify(items, labels, queries):
        items = items / jnp.linalg.norm(items, axis=1, keepdims=True)
        queries = queries / jnp.linalg.norm(queries, axis=1, keepdims=True)
        similarity = queries @ items.T
        nearest = jnp.argsort(-similarity, axis=1)[:, :5]
        votes = jax.vmap(lambda row: jnp.bincount(row, length=4))(labels[nearest])
        return votes.argmax(1), jnp.take_along_axis(similarity, nearest, axis=1)

    rng = np.random.default_rng(seed)
    return classify, (normal(rng, 200, 32), integers(rng, 200, below=4), normal(rng, 10, 32))


BUILDERS = (crf_viterbi, beam_search, nearest_neighbours)
