"""JUnit XML, for CI systems. Only a pass is a pass: limited and compiled cases are shown as skipped."""

from collections import Counter, defaultdict
from xml.etree import ElementTree

from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.results import Result, Run

_TAGS = {"fail": "failure", "crash": "failure", "timeout": "failure", "error": "error", "not-run": "error"}


def junit_xml(run: Run) -> bytes:
    tags = _TAGS | ({"stale": "failure"} if run.header.flags.get("strict") else {})
    suites = defaultdict(list)
    for result in run.results.values():
        suites[result.suite].append(result)
    root = ElementTree.Element("testsuites", name=printable(run.header.title))
    for name, results in sorted(suites.items()):
        suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(results)))
        suite.extend(_test_case(result, tags.get(result.status, "skipped")) for result in results)
        counts = Counter(child.tag for case in suite for child in case)
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(attribute, str(counts[tag]))
        suite.set("time", f"{sum(result.seconds for result in results):.3f}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _test_case(result: Result, tag: str) -> ElementTree.Element:
    classname = f"{result.suite}.{result.primitive}"
    element = ElementTree.Element("testcase", classname=classname, name=result.id, time=str(result.seconds))
    if result.status != "pass":
        # XML cannot hold control characters, even escaped.
        message = printable(f"{result.status}: {result.cause or ', '.join(result.limitations)}")
        outcome = ElementTree.SubElement(element, tag, message=message)
        if tag != "skipped":
            outcome.text = printable(result.describe())
    return element
