"""Plants work between the steps: logging, stalls, callbacks, checkpoints, evaluation, syncs and garbage."""

from benchmarks.causes import host_work, models
from benchmarks.causes.draft import Cause, Draft, block, clocked, nest

SYNCS = ["float(loss)", "loss.item()", "np.asarray(loss)", "jax.device_get(loss)"]


def now_and_then(draft: Draft, key: str, call: str, every: int) -> None:
    when = f" and step % {every} == {every - 1}" if every > 1 else ""
    draft.after_step.append(nest(f'if amounts["{key}"]{when}:', call))


def host_function(draft: Draft, key: str, role: str, bodies: list[str], every: int) -> Cause:
    outer, inner = host_work.define(draft, key, role, bodies)
    now_and_then(draft, key, f"{outer}(step)", every)
    draft.size(key, f"{outer}(0)", every, overlaps=not draft.blocks)
    return Cause(["python"], [inner], key=key, host=True, overlaps=not draft.blocks)


def logger(draft: Draft, key: str) -> Cause:
    return host_function(draft, key, "logger", host_work.LOGGING, draft.rng.choice([1, 1, 2]))


def stall(draft: Draft, key: str) -> Cause:
    return host_function(draft, key, "other", host_work.STALLING, draft.rng.choice([5, 6, 7]))


def cheap_logger(draft: Draft, key: str) -> Cause:
    """Log as a healthy loop does, which reads the loss now and then."""
    outer, inner = host_work.define(draft, key, "logger", host_work.LOGGING)
    every = draft.rng.choice([5, 8, 10])
    now_and_then(draft, key, f"{outer}({draft.rng.choice(SYNCS)})", every)
    draft.size(key, f"{outer}(0)", every)
    return Cause(["python"], [inner], key=key, host=True)


def keras_callback(draft: Draft, key: str) -> Cause:
    name, every = draft.rng.choice(["Monitor", "Reporter", "Hook", "Tracker"]), draft.rng.choice([1, 1, 4])
    function = method = draft.rng.choice(["on_train_batch_end", "on_train_batch_end", "on_batch_end"])
    if draft.rng.random() < 0.5:
        outer, function = host_work.define(draft, key, "logger", host_work.LOGGING)
        work = f"{outer}(batch)"
    else:
        work = host_work.busy(key, draft.rng.choice(host_work.LOGGING))
    body = nest(
        f"def {method}(self, batch, logs=None):", nest(f"if batch % {every} == 0:", work) if every > 1 else work
    )
    draft.definitions.append(nest(f"class {name}(keras.callbacks.Callback):", body))
    draft.callbacks.append(f"{name}()")
    draft.size(key, f"{name}().{method}(0)", every)
    return Cause(["callback"], [function], key=key, host=True)


def saver(draft: Draft, key: str, *save: str) -> Cause:
    """Save the weights, and as much of a replay buffer as gives the save its size."""
    name, every = draft.name("saver"), draft.rng.choice([5, 6, 7])
    weights = "nnx.state(model)" if draft.framework == "nnx" else "model"
    draft.setup.append("REPLAY = rng.random((2**14, 1024), 'float32')")
    state = block(
        f"state = dict(zip(map(str, itertools.count()), jax.tree.leaves({weights})))",
        f'state["replay"] = REPLAY[: 64 * amounts["{key}"]]',
    )
    draft.definitions.append(nest(f"def {name}():", clocked(key, state, *save)))
    now_and_then(draft, key, f"{name}()", every)
    draft.size(key, f"{name}()", every)
    return Cause(["checkpoint"], [name], key=key, host=True, overlaps=not draft.blocks)


def orbax(draft: Draft, key: str) -> Cause:
    draft.setup.append("saves = itertools.count()")
    if draft.rng.random() < 0.5:
        draft.setup.append("checkpointer = ocp.StandardCheckpointer()")
        save = "checkpointer.save(os.path.abspath(f'scratch/{next(saves)}'), state)"
        return saver(draft, key, save, "checkpointer.wait_until_finished()")
    options = "ocp.CheckpointManagerOptions(max_to_keep=2, enable_async_checkpointing=False)"
    draft.setup.append(f"manager = ocp.CheckpointManager(os.path.abspath('scratch'), options={options})")
    return saver(draft, key, "manager.save(next(saves), args=ocp.args.StandardSave(state))")


def plain_save(draft: Draft, key: str) -> Cause:
    pickled = nest("with open('scratch/state.pkl', 'wb') as file:", "pickle.dump(jax.device_get(state), file)")
    return saver(draft, key, draft.rng.choice([pickled, "np.savez('scratch/state.npz', **state)"]))


def tick(hook: str, edges: str, key: str) -> str:
    """Write an argument of a LambdaCallback that reads the clock, and so times Keras's own work from outside."""
    return f'{hook}=lambda *_, **__: {edges}["{key}"].append(perf_counter())'


def model_checkpoint(draft: Draft, key: str) -> Cause:
    path = draft.rng.choice(["'scratch/model.keras'", "'scratch/model.weights.h5', save_weights_only=True"])
    before, after = (tick("on_train_batch_end", edges, key) for edges in ("starts", "stops"))
    callbacks = [
        f"keras.callbacks.LambdaCallback({before}),",
        f"keras.callbacks.ModelCheckpoint({path}, save_freq=1),",
        f"keras.callbacks.LambdaCallback({after}),",
    ]
    draft.setup.append(block(nest("saving = [", *callbacks), "]"))
    draft.callbacks.append(f'*(saving if amounts["{key}"] else [])')
    draft.sizing.append(f'amounts["{key}"] = 1')
    return Cause(["checkpoint"], key=key, host=True)


def evaluation(draft: Draft, key: str) -> Cause:
    name, every = draft.name("evaluator"), draft.rng.choice([4, 5, 7])
    program = draft.rng.choice(["eval_step", "measure", "infer", "second_pass"])
    jit = "@nnx.jit" if draft.framework == "nnx" else "@jax.jit"
    draft.definitions.append(
        block(jit, nest(f"def {program}(model, x, y):", f"return {draft.names['loss']}(model, x, y)[1]"))
    )
    add = f"total += float({program}(model, INPUTS[index % POOL], LABELS[index % POOL]))"
    body = clocked(key, "total = 0.0", nest(f'for index in range(amounts["{key}"]):', add))
    draft.definitions.append(nest(f"def {name}():", body, "return total"))
    now_and_then(draft, key, f"{name}()", every)
    draft.size(key, f"{name}()", every)
    return Cause(["evaluation"], [name, program], related=draft.compiled[1:], key=key, overlaps=not draft.blocks)


def validation(draft: Draft, key: str) -> Cause:
    """Validate after each of two short epochs."""
    draft.markers, draft.steps = False, draft.steps // 2 * 2
    draft.setup.append(models.dataset("held"))
    draft.slots["start"] = block(
        "steps //= 2",
        f'checks = dict(validation_data=held, validation_steps=amounts["{key}"]) if amounts["{key}"] else {{}}',
    )
    draft.slots["fit"] = ", epochs=2, **checks"
    ticks = tick("on_test_begin", "starts", key), tick("on_test_end", "stops", key)
    draft.callbacks.append(f"keras.callbacks.LambdaCallback({', '.join(ticks)})")
    draft.size(key, f'model.evaluate(held, steps=amounts["{key}"], verbose=0)', draft.steps // 2)
    return Cause(["evaluation"], related=draft.compiled, key=key)


def sync(draft: Draft, key: str) -> Cause:
    """Read the loss in each step, which stops three small jobs from overlapping with the device's work.

    No job is large enough to be a cause in itself, so the sync is the only fix that saves much.
    """
    draft.blocks = False
    seconds = f"{draft.rng.uniform(0.25, 0.3):.2f} * stopwatch.unprofiled.get('bare_step_s', 0)"
    for role in ("loader", "other", "other"):
        name = draft.name(role)
        draft.helpers.append(nest(f"def {name}(batch):", f"time.sleep({seconds})", "return batch"))
        draft.before_step.append(f"x = {name}(x)")
    draft.slots["rehearse"] = f"stopwatch.time_bare({draft.names['loop']})"
    draft.setup.append("history = []")
    function, read = draft.names["loop"], f"history.append({draft.either(draft.rng.choice(SYNCS), 'loss')})"
    if draft.rng.random() < 0.5:
        function = draft.name("logger")
        draft.definitions.append(nest(f"def {function}(loss):", read))
        read = f"{function}(loss)"
    draft.after_step.append(read)
    return Cause(["sync"], [function], host=True)


def garbage(draft: Draft, key: str) -> Cause:
    """Set off collections over a large heap, by asking for them or by keeping many small objects."""
    draft.blocks, name = True, draft.name("other")
    draft.setup.append(f"INDEX = [[row] for row in range({draft.rng.choice([600, 900, 1200])}_000)]\nkept = []")
    if draft.rng.random() < 0.5:
        body, every = "gc.collect()", draft.rng.choice([3, 4, 5])
    else:
        body, every = "kept.append(np.empty((110_000, 0)).tolist())", 1
    draft.definitions.append(nest(f"def {name}():", body))
    now_and_then(draft, key, f"{name}()", every)
    edges = f'(starts if phase == "start" else stops)["{key}"]'
    draft.sizing += [f'amounts["{key}"] = 1', f"gc.callbacks.append(lambda phase, _: {edges}.append(perf_counter()))"]
    return Cause(["gc"], [name], key=key, host=True)
