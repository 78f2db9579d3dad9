-- An aggregate that gives the one value of `x` in a group, or NULL if its known values differ.
CREATE MACRO shared_agreed(x) AS CASE WHEN min(x) = max(x) THEN min(x) END;

-- A sum that is NULL where it would overflow, as figures that a file only declares can.
CREATE MACRO shared_total(x) AS try_cast(sum(x) AS BIGINT);

-- `shared_total`, but also NULL if any figure is unknown.
CREATE MACRO shared_whole_total(x) AS CASE WHEN count(x) = count(*) THEN shared_total(x) END;
