-- The value, if all that know it agree.
CREATE MACRO shared_agreed(x) AS CASE WHEN min(x) = max(x) THEN min(x) END;

-- The sum of figures that a file only declares, and that can be too large to add. Then it is NULL.
CREATE MACRO shared_total(x) AS try_cast(sum(x) AS BIGINT);

-- The same, and NULL unless every figure is known.
CREATE MACRO shared_whole_total(x) AS CASE WHEN count(x) = count(*) THEN shared_total(x) END;
