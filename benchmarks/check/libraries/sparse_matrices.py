"""Programs on jax.experimental.sparse."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import sparse
from programs.inputs import Program, normal, weights

NODES, EDGES = 16, 48


def adjacency(rng: np.random.Generator) -> np.ndarray:
    """Always with as many edges, since their number is a shape of the sparse matrix."""
    matrix = np.zeros((NODES, NODES), np.float32)
    matrix.flat[rng.choice(matrix.size, EDGES, replace=False)] = rng.uniform(0.5, 1, EDGES)
    return matrix


def sparse_graph_convolution_gradient(seed: int) -> Program:
    def loss(layer: Array, graph: sparse.BCOO, features: Array) -> Array:
        degrees = 1 + graph.sum(1).todense()
        hidden = features @ layer
        return jnp.mean(jax.nn.relu((hidden + graph @ hidden) / degrees[:, None]) ** 2)

    rng = np.random.default_rng(seed)
    graph = sparse.BCOO.fromdense(adjacency(rng))
    return jax.value_and_grad(loss), (weights(rng, 8, 8), graph, normal(rng, NODES, 8))


def sparse_power_iteration(seed: int) -> Program:
    def iterate(matrix: sparse.BCSR, start: Array) -> tuple[Array, Array]:
        def step(vector: Array, _: None) -> tuple[Array, Array]:
            image = matrix @ vector
            return image / jnp.linalg.norm(image), vector @ image

        return jax.lax.scan(step, start, length=4)

    rng = np.random.default_rng(seed)
    return iterate, (sparse.BCSR.fromdense(adjacency(rng)), normal(rng, NODES))


def sparse_symmetrised_product(seed: int) -> Program:
    def two_hops(dense: Array, signal: Array) -> tuple[Array, Array]:
        graph = sparse.BCOO.fromdense(dense, nse=EDGES)
        symmetric = (graph + graph.T).sum_duplicates(nse=2 * EDGES)
        return (symmetric @ graph).todense(), sparse.sparsify(lambda a, x: jnp.tanh(a) @ x)(symmetric, signal)

    rng = np.random.default_rng(seed)
    return two_hops, (adjacency(rng), normal(rng, NODES))


BUILDERS = (sparse_graph_convolution_gradient, sparse_power_iteration, sparse_symmetrised_product)
