"""Functions of the user's that keep the host busy. A unit of their work takes a millisecond or less."""

from benchmarks.causes.draft import Draft, clocked, nest

# No body has a comprehension or a lambda, which would be a function of its own in the profile.
WAIT = "time.sleep(0.0005 * AMOUNT)"
LOADING = [
    WAIT,
    "for shard in range(AMOUNT):\n    noise = np.random.default_rng(shard).normal(size=(64, 512))",
    "for _ in range(AMOUNT):\n    spectrum = np.abs(np.fft.rfft(np.ones((48, 1000))))",
    "for _ in range(AMOUNT):\n    image = np.pad(np.rot90(np.ones((96, 96, 3))), 4, mode='reflect')",
    "record = zlib.compress(bytes(range(256)) * 1500, 1)\nfor _ in range(AMOUNT):\n    raw = zlib.decompress(record)",
    "token = 0\nfor position in range(5000 * AMOUNT):\n    token = (token * 31 + position) % 50021",
    "for _ in range(AMOUNT):\n    row = json.loads('[' + '0.125, ' * 5000 + '0]')",
]
LOGGING = [
    WAIT,
    "for _ in range(AMOUNT):\n    payload = json.dumps({'curve': [0.123456789] * 1500})",
    "for _ in range(AMOUNT):\n    counts = np.histogram(np.arange(40_000.0), bins=64)",
    "for _ in range(AMOUNT):\n    digest = hashlib.sha512(bytes(300_000)).hexdigest()",
    "for _ in range(AMOUNT):\n    packed = gzip.compress(bytes(range(256)) * 400)",
]
STALLING = [
    WAIT,
    "threading.Event().wait(0.0005 * AMOUNT)",
    "select.select([], [], [], 0.0005 * AMOUNT)",
    "for _ in range(AMOUNT):\n    order = np.argsort(np.sin(np.arange(15_000.0)))",
]


def busy(key: str, body: str) -> str:
    return clocked(key, body.replace("AMOUNT", f'amounts["{key}"]'))


def define(draft: Draft, key: str, role: str, bodies: list[str]) -> tuple[str, str]:
    """Add a function that does the work and returns its argument, at times behind a second function.

    Return the name to call, and the name of the innermost function.
    """
    outer = inner = draft.name(role)
    argument = "batch" if role == "loader" else "value"
    draft.helpers.append(nest(f"def {inner}({argument}):", busy(key, draft.rng.choice(bodies)), f"return {argument}"))
    if draft.rng.random() < 0.35:
        outer = draft.name("other")
        guard = nest(f"if {argument} is None:", "raise ValueError('nothing was given')")
        draft.helpers.append(nest(f"def {outer}({argument}):", guard, f"return {inner}({argument})"))
    return outer, inner
