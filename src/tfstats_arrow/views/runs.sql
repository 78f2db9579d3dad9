-- uses: hparams, memory, steps

-- The columns of `runs` that come from its steps. A long history stores this view and the next.
CREATE VIEW _run_steps AS
SELECT run, min(start_ns) AS start_ns, count(*) FILTER (is_marked) AS num_steps,
       (median(dur_ns) FILTER (is_marked AND is_counted))::BIGINT AS median_step_ns,
       min(dur_ns) FILTER (is_marked AND is_cut IS NULL) AS min_step_ns, max(dur_ns) FILTER (is_marked) AS max_step_ns,
       max(host_ns)::BIGINT AS traced_ns
FROM (SELECT *, sum(dur_ns) OVER (PARTITION BY run, host) AS host_ns FROM shared_timed_steps)
LEFT JOIN (SELECT run, max(step_id) AS step_id, true AS is_cut FROM steps WHERE is_inferred GROUP BY run, source_id) USING (run, step_id)
GROUP BY run;

CREATE VIEW _run_peaks AS
SELECT run, max(peak_bytes) AS peak_bytes, max(total_held_bytes) AS total_held_bytes FROM memory_peaks GROUP BY run;

-- `runs` without its peaks, which take a pass over every allocation.
CREATE VIEW shared_run_times AS
WITH files AS (
    SELECT run, count(*) AS num_sources, list_sort(list_distinct(list(format))) AS formats,
           coalesce(any_value(labels), MAP {}) AS labels
    FROM sources WHERE format IS NOT NULL GROUP BY run
)
SELECT run, start_ns, num_sources, formats, coalesce(num_steps, 0) AS num_steps, median_step_ns, min_step_ns,
       max_step_ns, traced_ns, labels
FROM files LEFT JOIN _run_steps USING (run);

-- One row for each run.
-- @run: The run.
-- @start_ns: When its first step began.
-- @num_sources: How many of its files or messages were read.
-- @formats: Their kinds, as in `sources`.
-- @num_steps: Its marked steps. Where several hosts were profiled, each host's count.
-- @median_step_ns: The median time of those in `counted_steps`, which leaves out a step that compiles.
-- @min_step_ns: The fastest. Of inferred steps the last does not count, since no launch ends it.
-- @max_step_ns: The slowest.
-- @traced_ns: The time of all its steps, or of a profile that marks none. Hosts work at the same time, so this is the longest host's.
-- @labels: In a dataset, its labels: `labels['commit']`.
-- @peak_bytes: The highest of its `memory_peaks`.
-- @total_held_bytes: The most that one of its devices held in all, weights and reservations included.
-- @hparams: Its hyperparameters as text: `hparams['lr']`. If it logged none, those of the folder above, or else below.
CREATE VIEW runs AS
SELECT * REPLACE (coalesce(hparams, MAP {}) AS hparams)
FROM shared_run_times LEFT JOIN _run_peaks USING (run) LEFT JOIN shared_run_hparams USING (run) ORDER BY run;
