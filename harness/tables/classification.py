"""How bad a failure or a limitation is, and whether a limitation is a fault at all."""

from enum import IntEnum

FAULT = "fault"
# "stricter": the suite demands more than anything promised.
NATURES = (FAULT, "documented", "stricter")


class Severity(IntEnum):
    """Worst first."""

    WRONG_VALUES = 0
    CRASH_OR_HANG = 1
    LOSS_OF_ACCURACY = 2
    REFUSAL = 3
    # Not what XLA does, where StableHLO specifies nothing.
    UNSPECIFIED = 4
    FAULT_OF_THE_SUITE = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


# Those that an entry can have, worst first. No entry excuses a fault of the suite.
SEVERITIES = tuple(str(each) for each in Severity if each is not Severity.FAULT_OF_THE_SUITE)
_SEVERITY_OF_EXPECTATION = {
    "wrong": Severity.WRONG_VALUES,
    "crash": Severity.CRASH_OR_HANG,
    "timeout": Severity.CRASH_OR_HANG,
    "assert": Severity.LOSS_OF_ACCURACY,
    "accuracy": Severity.LOSS_OF_ACCURACY,
    "error": Severity.REFUSAL,
    "skip": Severity.REFUSAL,
}


def default_severity(expect: str) -> str:
    """Empty for an entry that expects a pass."""
    return str(_SEVERITY_OF_EXPECTATION.get(expect, ""))


def default_nature(documented: bool) -> str:
    """Empty stands for not classified."""
    return "documented" if documented else ""


def rank(severity: str, nature: str) -> tuple[int, int]:
    """Sorts worst first, and faults first among equals. An empty or unknown word comes last."""
    return (
        SEVERITIES.index(severity) if severity in SEVERITIES else len(SEVERITIES),
        NATURES.index(nature) if nature in NATURES else len(NATURES),
    )
