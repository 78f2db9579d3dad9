"""Sorts XLA's opcodes by the rule that counts their operations. Any other opcode has unknown FLOPs."""

_ELEMENTWISE = """
    abs add and bitcast-convert ceil clamp compare complex convert count-leading-zeros divide floor fma imag is-finite
    maximum minimum mulhi multiply negate not or popcnt real reduce-precision remainder round-nearest-afz
    round-nearest-even select shift-left shift-right-arithmetic shift-right-logical sign stochastic-convert subtract
    xor"""
_TRANSCENDENTAL = """
    acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exp2 exponential exponential-minus-one log log-plus-one log2
    logistic power rsqrt sine sinh sqrt tan tanh"""
# XLA counts nothing for `collective-reduce`, `reduce-scatter` and `topk`, although they add or compare.
_WITHOUT_ARITHMETIC = """
    add-dependency after-all all-gather all-gather-done all-gather-start all-reduce-done all-to-all async-done
    async-update bitcast broadcast collective-broadcast collective-permute collective-permute-done
    collective-permute-start collective-reduce concatenate constant copy copy-done copy-start domain dynamic-reshape
    dynamic-slice dynamic-update-slice gather get-dimension-size get-tuple-element infeed iota opt-barrier outfeed pad
    parameter partition-id ragged-all-to-all recv recv-done reduce-scatter replica-id reshape reverse
    rng-get-and-update-state send send-done set-dimension-size shuffle slice topk transpose tuple"""
_COLLECTIVES = """
    all-gather all-reduce all-to-all collective-broadcast collective-permute collective-reduce ragged-all-to-all
    reduce-scatter"""

ELEMENTWISE = tuple(_ELEMENTWISE.split())
TRANSCENDENTAL = tuple(_TRANSCENDENTAL.split())
WITHOUT_ARITHMETIC = tuple(_WITHOUT_ARITHMETIC.split())
RANDOM = ("rng", "rng-bit-generator")
DOTS = ("dot", "dot-general", "scaled-dot")
RUNS_ONCE = ("fusion", "call", "async-start")
CONTROL_FLOW = ("while", "conditional")
APPLIES = ("map", "reduce", "reduce-window", "scan", "scatter", "select-and-scatter")
COLLECTIVES = tuple(f"{opcode}{phase}" for opcode in _COLLECTIVES.split() for phase in ("", "-start"))
ENDS = ("async-done", *(f"{opcode}-done" for opcode in _COLLECTIVES.split()))  # of what runs in the background
RUNS_INSTRUCTIONS = ("while", "conditional", "call", "async-start")  # their bytes are those of what they run

# A custom call is counted only if its target is known. XLA expands batch norms before it runs a program.
LEFT_UNKNOWN = ("custom-call", "batch-norm-grad", "batch-norm-inference", "batch-norm-training")
