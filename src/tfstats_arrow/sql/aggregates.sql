-- The value, if all that know it agree.
CREATE MACRO _agreed(x) AS CASE WHEN min(x) = max(x) THEN min(x) END;

-- The sum of figures that a file only declares, and that can be too large to add. Then it is NULL.
CREATE MACRO _total(x) AS try_cast(sum(x) AS BIGINT);
