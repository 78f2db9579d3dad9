-- uses: training

-- Each pair of runs in which `child` is a subfolder of `parent`. Their names mostly show that. But the folder that the
-- user named is called by its last part, and its subfolders by theirs alone, so for those only the paths show it. Where
-- a dataset has several runs from the parent folder, such as `trial` and `trial~2`, a child goes with the one that has
-- its number, or else with the one that was exported nearest to it.
CREATE VIEW _nested_runs AS
WITH folders AS (
    SELECT run, regexp_replace(run, '~[0-9]+$', '') AS name, nullif(regexp_extract(run, '~[0-9]+$'), '') AS number,
           regexp_replace(replace(path, '\', '/'), '(/plugins/profile/[^/]*|/variables)?/[^/]*$', '') AS folder,
           min(source_id) AS first_id
    FROM sources WHERE format IS NOT NULL GROUP BY ALL
),
named_after_folder AS (FROM folders WHERE ends_with(folder, '/' || name)),
pairs AS (
    SELECT above, below FROM folders above JOIN folders below ON above.name = regexp_extract(below.name, '^(.*)/', 1)
    UNION
    SELECT above, below
    FROM named_after_folder above JOIN named_after_folder below ON above.folder = regexp_extract(below.folder, '^(.*)/', 1)
)
SELECT above.run AS parent, below.run AS child FROM pairs
QUALIFY row_number() OVER (
    PARTITION BY below.run, above.name ORDER BY (above.number = below.number) IS NOT TRUE, abs(above.first_id - below.first_id)
) = 1;

-- The run of the folder that the user named, if there is one such.
CREATE VIEW _top_run AS
SELECT if(min(parent) = max(parent), min(parent), NULL) FROM _nested_runs WHERE NOT starts_with(child, parent || '/');

-- The run whose `add_scalars` made this one, which has only this tag. tensorboardX writes to `run/tag/key`, and PyTorch to
-- `run/tag_key`. It is '' for the folder that the user named, and NULL for any other run.
CREATE MACRO _grouped_under(run, tag) AS CASE WHEN tag IS NOT NULL AND regexp_matches('/' || run,
    '/(' || regexp_escape(tag) || '/|' || regexp_escape(replace(tag, '/', '_')) || '_)[^/]+$')
    THEN regexp_replace('/' || run, '/(' || regexp_escape(tag) || '/|' || regexp_escape(replace(tag, '/', '_')) || '_)[^/]+$', '')[2:] END;

-- The hyperparameters of each run that logged any. Hugging Face's Trainer logs them as a text.
CREATE VIEW _own_hparams AS
WITH settings AS (
    SELECT run, arg_max(text, (wall_time_ns, text_id)) AS written FROM texts
    WHERE tag IN ('args', 'args/text_summary') AND json_valid(text) AND starts_with(text, '{') GROUP BY run
),
listed AS (
    SELECT run, name, text_value, wall_time_ns, hparam_id FROM hparams
    UNION ALL
    SELECT run, setting.key, setting.value ->> '$', -1, -1
    FROM (SELECT run, unnest(map_entries(try_cast(written::JSON AS MAP(VARCHAR, JSON)))) AS setting FROM settings)
)
SELECT run, name, arg_max_null(text_value, (wall_time_ns, hparam_id)) AS value FROM listed GROUP BY run, name;

-- The hyperparameters of each run that has any. Unlike other views, it looks at a run's neighbours: a run that logged
-- none takes those of the folder above, where Keras's users put them, or else those of the subfolders that PyTorch and
-- tensorboardX make for them. A subfolder that trained is a run in its own right, so its parent takes none from it.
CREATE VIEW shared_run_hparams AS
WITH own AS MATERIALIZED (FROM _own_hparams),
nested AS MATERIALIZED (FROM _nested_runs),
subfolders AS MATERIALIZED (
    FROM nested WHERE child IN (SELECT run FROM own) AND parent NOT IN (SELECT run FROM own)
                  AND child NOT IN (SELECT parent FROM nested)
),
trained AS (
    SELECT run FROM scalars WHERE run IN (SELECT child FROM subfolders) GROUP BY run, tag HAVING min(step) < max(step)
    UNION SELECT run FROM steps
),
offered AS MATERIALIZED (
    SELECT run, 1 AS rank, name, value FROM own
    UNION ALL SELECT child, 2, name, value FROM nested JOIN own ON run = parent
    UNION ALL SELECT parent, 3, name, value FROM subfolders JOIN own ON run = child WHERE child NOT IN (FROM trained)
),
others AS (SELECT DISTINCT run FROM sources WHERE run NOT IN (SELECT run FROM offered) AND EXISTS (FROM own)),
groups AS (
    SELECT run AS child, _grouped_under(run, if(min(tag) = max(tag), min(tag), NULL)) AS parent
    FROM scalars WHERE run IN (FROM others) GROUP BY run
),
with_groups AS (
    FROM offered
    UNION ALL
    SELECT child, rank, name, value FROM groups JOIN offered ON run = coalesce(nullif(parent, ''), if(parent = '', (FROM _top_run), NULL))
),
agreed AS (
    SELECT run, name, min(value) AS value FROM (FROM with_groups QUALIFY rank = min(rank) OVER (PARTITION BY run))
    GROUP BY run, name HAVING count(DISTINCT value) = 1
)
SELECT run, map_from_entries(list_sort(list((name, value)))) AS hparams FROM agreed GROUP BY run;

-- Each run that has scalars, with the `trial` that it is part of. `part` tells it from the trial's other runs.
CREATE VIEW shared_trial_runs AS
WITH logs AS MATERIALIZED (
    SELECT run, if(count(*) = 1, min(tag), NULL) AS tag, bool_or(has_steps) AS trains FROM shared_ranked_tags GROUP BY run
),
nested AS MATERIALIZED (FROM _nested_runs),
-- Several calls of `add_hparams` on one writer are trials of their own.
results AS (
    SELECT child AS run, parent FROM nested SEMI JOIN _own_hparams ON run = child ANTI JOIN (FROM logs WHERE trains) l ON l.run = child
    QUALIFY count(*) OVER (PARTITION BY parent) = 1 OR parent IN (SELECT run FROM logs WHERE trains)
),
named AS (
    SELECT run, regexp_extract(run, '^(?:(.*)/)?(train(?:ing)?|val|valid|validation|eval|test)(~[0-9]+)?$', ['above', 'part', 'number']) AS split,
           _grouped_under(run, tag) AS grouped, r.parent AS of_result, n.parent AS above
    FROM logs LEFT JOIN results r USING (run) LEFT JOIN nested n ON child = run
),
joined AS (
    SELECT run, CASE WHEN of_result IS NULL AND grouped IS NOT NULL THEN regexp_extract(run, '[^/_]*$') ELSE split.part END AS part,
           coalesce(of_result, grouped, CASE WHEN split.part <> '' THEN coalesce(above, split.above || split.number) END, run) AS trial
    FROM named
)
-- Keras Tuner runs a trial several times.
SELECT run, part, regexp_replace(coalesce(nullif(trial, ''), (FROM _top_run), '.'), '/execution[0-9]+$', '') AS trial FROM joined;
