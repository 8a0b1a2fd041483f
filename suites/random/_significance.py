"""The one false-alarm rate from which every statistical threshold of the random suite is derived."""

# The chance that a correct backend fails any statistical check in a whole run.
FALSE_ALARM_RATE = 1e-6

# A ceiling on the statistical tests in a run. One test is one measure of one input in one variant; a
# measure that makes several comparisons divides its ALPHA among them.
MOST_TESTS = 1_000_000

# The false-alarm rate allowed to one test. By the union bound it holds however the tests depend on each
# other.
ALPHA = FALSE_ALARM_RATE / MOST_TESTS
