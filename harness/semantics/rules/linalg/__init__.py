"""Linear algebra. A contract judges the residuals of a result, since its factors are seldom unique.

Each contract takes `strict`, which is no jaxpr param. The suites set it, because they build inputs on which
an answer fits the dtype and a failure must show. Without it, what JAX leaves open is not judged.
"""
