"""This module names the formats that are profiles, and gives SQL the reader's table of names."""

from tfstats_arrow.formats.executions.clocks import LONGEST_NS
from tfstats_arrow.formats.hlo.source_lines import LIBRARY_FILES
from tfstats_arrow.formats.xspace import known_names
from tfstats_arrow.formats.xspace.known_names import COMPILER_EVENTS, ROWS, pattern_of
from tfstats_arrow.formats.xspace.lines import SPARSE_CORE

PROFILE_FORMATS = ("xspace", "trace_json")  # as `sources.format` has them. A tuple prints as a list for SQL's IN.
_ROLES = " ".join(
    f"WHEN regexp_full_match(name, '{pattern_of(role)}') THEN '{role}'"
    for role in dict.fromkeys(row.role for row in ROWS)
)
_PHASES = " ".join(
    f"WHEN regexp_full_match(name, '{pattern}') THEN '{phase}'" for phase, pattern in COMPILER_EVENTS.items()
)
SQL = f"""
CREATE MACRO shared_is_profile(format) AS format IN {PROFILE_FORMATS};

-- Whether a time counts from 1970, and not from a profile's start. A file can mix the two, and no span joins them.
CREATE MACRO shared_is_dated(time_ns) AS time_ns > {LONGEST_NS};

-- The role that `known_names.py` gives an event of this name, or NULL.
CREATE MACRO shared_role(name) AS CASE {_ROLES} END;

-- What a kernel, an op type or a custom call of this name does: `product`, `host_callback`, or else NULL.
CREATE MACRO shared_purpose(name) AS
CASE WHEN regexp_matches(name, '(?i){known_names.PRODUCT_KERNELS}') THEN 'product'
     WHEN regexp_matches(name, '(?i){known_names.PYTHON_CALLBACKS}') THEN 'host_callback' END;

CREATE MACRO shared_is_library_file(path) AS regexp_matches(path, '{LIBRARY_FILES}');

CREATE MACRO shared_is_keras_file(path) AS regexp_matches(path, '{known_names.KERAS_FILES}');

-- Whether an instruction of this `op_name` is part of the loss that Keras's `fit` computes.
CREATE MACRO shared_is_keras_loss(name) AS contains(name, '{known_names.KERAS_LOSS_SCOPE}');

-- The function that an event of this name calls, if it is a call of JAX's.
CREATE MACRO shared_jitted_function(name) AS
CASE WHEN name LIKE 'Pjit%' THEN regexp_replace(name, '{known_names.JIT_CALL.pattern}', '\\1\\2') END;

-- The phase of a compilation that an event of this name shows: `trace`, `lower`, `compile`, or else NULL.
CREATE MACRO shared_compile_phase(name) AS CASE {_PHASES} END;

-- The program that an event of this name optimises for a GPU, or NULL. Its code is generated in another event.
CREATE MACRO shared_optimised_program(name) AS
nullif(regexp_extract(name, '^{known_names.OPTIMISES_GPU_PROGRAM}(.*)', 1), '');

-- Whether a device of this `devices.type` only assists another core of its chip, as a TPU's SparseCore does.
CREATE MACRO shared_is_assistant(type) AS type IS NOT DISTINCT FROM '{SPARSE_CORE}';
"""
