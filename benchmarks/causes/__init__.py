"""Measures blind whether the first finding names the place and the cause of a slow training run.

A seed gives a fresh program with one planted cause, two or none. The program times its causes with its own clock, and
that is the truth. `causes.py` lists the causes, `stopwatch.py` times them and `rules.py` judges a finding.

    python -m benchmarks.causes record DIR --seeds 100-199 --python NEWEST/bin/python --python OLDER/bin/python
    python -m benchmarks.causes score DIR --verbose

With `--paired`, both commands measure `diff` instead, as `score_pairs.py` describes.

Each interpreter needs jax, flax, optax, orbax-checkpoint, grain, keras, tensorflow, tensorboard and scipy. Record on an
idle machine.
"""
