-- uses: profiles

-- Whether a name is one that Keras gives to its step functions, or to a model by default.
CREATE MACRO _is_keras_name(name) AS regexp_matches(name,
    '^(__inference_)?(train|test|predict)_function(_\d+)?$|step_on_(iterator|data)|(^|/)(sequential|functional)(_\d+)*/');

-- What recorded each run, as far as its files tell: `session`, `keras`, `function` (other TensorFlow 2) or `jax`.
-- Keras on JAX is `jax`, since it is profiled as JAX is, and has `uses_keras` set. Of several signs, the one of the lowest
-- rank decides.
CREATE VIEW shared_frameworks AS
WITH events AS (SELECT DISTINCT run, tag, name FROM nodes SEMI JOIN shared_profile_steps USING (step_id) OFFSET 0),
signs(run, rank, framework) AS (
    SELECT run, 1, 'jax' FROM events WHERE regexp_matches(name, '^(PjitFunction|jit|pjit|pmap)\(')
    UNION ALL SELECT run, 2, 'session' FROM events WHERE name = 'SessionRun'
    UNION ALL SELECT run, 3, 'keras' FROM events WHERE tag IN ('Profiled batch', 'TraceContext') OR _is_keras_name(name)
    UNION ALL SELECT run, 3, 'keras' FROM hlo_instructions WHERE shared_is_keras_file(innermost_file) OR shared_is_keras_loss(op_name)
    UNION ALL SELECT run, 4, 'function' FROM events WHERE name IN ('EagerExecute', 'EagerKernelExecute', 'FunctionRun')
    UNION ALL SELECT run, 5, 'session' FROM steps ANTI JOIN shared_profile_steps USING (step_id)
    UNION ALL SELECT run, 6, 'keras' FROM graph_nodes WHERE _is_keras_name(name) OR _is_keras_name(function)
    UNION ALL SELECT run, 7, 'function' FROM graph_nodes WHERE starts_with(function, '__inference_')
    UNION ALL SELECT run, 7, 'function' FROM graph_links WHERE role = 'optimised'
    UNION ALL SELECT run, 7, 'function' FROM tensors WHERE name = '_CHECKPOINTABLE_OBJECT_GRAPH'
    UNION ALL SELECT run, 8, 'session' FROM sources WHERE format IN ('step_stats', 'cost_graph', 'meta_graph')
)
SELECT run, arg_min(framework, rank) AS framework, bool_or(signs.framework = 'keras') AS uses_keras FROM signs GROUP BY run;
