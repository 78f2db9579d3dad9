"""This module names the formats that are profiles, and gives SQL the reader's table of names."""

from tfstats_arrow.formats.xspace import known_names
from tfstats_arrow.formats.xspace.known_names import COMPILER_EVENTS, ROWS, pattern_of

PROFILE_FORMATS = ("xspace", "trace_json")  # as `sources.format` has them. A tuple prints as a list for SQL's IN.
_ROLES = " ".join(
    f"WHEN regexp_full_match(name, '{pattern_of(role)}') THEN '{role}'"
    for role in dict.fromkeys(row.role for row in ROWS)
)
SQL = f"""
CREATE MACRO shared_is_profile(format) AS format IN {PROFILE_FORMATS};

-- The role that `known_names.py` gives an event of this name, or NULL.
CREATE MACRO shared_role(name) AS CASE {_ROLES} END;

-- What a kernel, an op type or a custom call of this name does: `product`, `host_callback`, or else NULL.
CREATE MACRO shared_purpose(name) AS
CASE WHEN regexp_matches(name, '(?i){known_names.PRODUCT_KERNELS}') THEN 'product'
     WHEN regexp_matches(name, '(?i){known_names.PYTHON_CALLBACKS}') THEN 'host_callback' END;

CREATE MACRO shared_is_keras_file(path) AS regexp_matches(path, '{known_names.KERAS_FILES}');

-- Whether an instruction of this `op_name` is part of the loss that Keras's `fit` computes.
CREATE MACRO shared_is_keras_loss(name) AS contains(name, '{known_names.KERAS_LOSS_SCOPE}');

-- The function that an event of this name calls, if it is a call of JAX's.
CREATE MACRO shared_jitted_function(name) AS
CASE WHEN name LIKE 'Pjit%' THEN regexp_replace(name, '{known_names.JIT_CALL.pattern}', '\\1\\2') END;

-- The phase of a compilation that an event of this name shows: `trace`, `lower`, `compile`, or else NULL.
CREATE MACRO shared_compile_phase(name) AS
CASE WHEN name IN {COMPILER_EVENTS}
     THEN CASE WHEN name LIKE 'lower%' THEN 'lower' WHEN name ILIKE '%compile%' THEN 'compile' ELSE 'trace' END END;
"""
