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

-- The hyperparameters of each run that has any. Unlike other views, it looks at a run's neighbours: a run that logged
-- none takes those of the folder above, where Keras's users put them, or else those of the subfolders that PyTorch and
-- tensorboardX make for them. A subfolder that trained is a run in its own right, so its parent takes none from it.
CREATE VIEW shared_run_hparams AS
WITH own AS MATERIALIZED (
    SELECT run, name, arg_max_null(text_value, (wall_time_ns, hparam_id)) AS value FROM hparams GROUP BY run, name
),
nested AS MATERIALIZED (FROM _nested_runs),
subfolders AS MATERIALIZED (
    FROM nested WHERE child IN (SELECT run FROM own) AND parent NOT IN (SELECT run FROM own)
                  AND child NOT IN (SELECT parent FROM nested)
),
trained AS (
    SELECT run FROM scalars WHERE run IN (SELECT child FROM subfolders) GROUP BY run, tag HAVING min(step) < max(step)
    UNION SELECT run FROM steps
),
offered AS (
    SELECT run, 1 AS rank, name, value FROM own
    UNION ALL SELECT child, 2, name, value FROM nested JOIN own ON run = parent
    UNION ALL SELECT parent, 3, name, value FROM subfolders JOIN own ON run = child WHERE child NOT IN (FROM trained)
),
agreed AS (
    SELECT run, name, min(value) AS value FROM (FROM offered QUALIFY rank = min(rank) OVER (PARTITION BY run))
    GROUP BY run, name HAVING count(DISTINCT value) = 1
)
SELECT run, map_from_entries(list_sort(list((name, value)))) AS hparams FROM agreed GROUP BY run;
