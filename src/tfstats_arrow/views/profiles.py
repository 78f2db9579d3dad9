"""This module names the formats that are profiles, and gives SQL the reader's list of compiler events."""

from tfstats_arrow.formats.xspace.steps import COMPILER_EVENTS

PROFILE_FORMATS = ("xspace", "trace_json")  # as `sources.format` has them. A tuple prints as a list for SQL's IN.
SQL = f"""
CREATE MACRO shared_is_profile(format) AS format IN {PROFILE_FORMATS};

-- The phase of a compilation that an event of this name shows: `trace`, `lower`, `compile`, or else NULL.
CREATE MACRO shared_compile_phase(name) AS
CASE WHEN name IN {COMPILER_EVENTS}
     THEN CASE WHEN name LIKE 'lower%' THEN 'lower' WHEN name ILIKE '%compile%' THEN 'compile' ELSE 'trace' END END;
"""
