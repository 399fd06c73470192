"""Settings for the whole suite."""

from hypothesis import HealthCheck, settings

from benchmarks import telemetry

telemetry.switch_off()

# The same examples in every run, and no judgement by the clock: a first example may compile.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")
