"""Model-written kernels with their references: some right, the others with one planted bug each.

Each algorithm is written once. Its `bug` argument plants a bug, and is empty for the right kernel.
"""

from . import attention, cross_entropy, norms, products, scans, softmax
from .records import Kernel

__all__ = ["KERNELS", "Kernel"]

KERNELS: dict[str, Kernel] = {
    f"{family.__name__.rpartition('.')[2]}/{name}": kernel
    for family in (attention, softmax, norms, products, scans, cross_entropy)
    for name, kernel in family.CASES
}
