CREATE OR REPLACE VIEW ops.pipeline_audit_events COPY GRANTS AS
-- One row per audit_id: Snowflake enforces no keys.
SELECT
    t.audit_id,
    t.attempt_id,
    t.deployment,
    t.dag_id,
    t.task_id,
    t.run_id,
    t.try_number,
    t.map_index,
    t.phase,
    t.status,
    t.will_retry,
    t.logical_date,
    t.data_interval_start,
    t.data_interval_end,
    t.partition_key,
    t.run_type,
    t.event_time,
    t.started_at,
    t.ended_at,
    t.duration_sec,
    t.queued_sec,
    t.run_delay_sec,
    t.error_type,
    t.error_message,
    t.operator,
    t.hostname,
    t.pool,
    t.queue,
    t.cpu_sec,
    t.peak_rss_mb,
    t.trace_id,
    t.span_id,
    t.source,
    t.actor,
    t.rows_written,
    t.details,
    t.dag_version,
    t.bundle_name,
    t.bundle_version,
    t.owner,
    t.loaded_at,
    REPLACE(t.details:cause::VARCHAR, '#', '…') AS cause,
    COALESCE(t.details:example::VARCHAR, NULLIF(t.error_message, ''), t.error_type) AS example
FROM ops.pipeline_audit_log AS t
WHERE t.audit_id IS NOT NULL
QUALIFY ROW_NUMBER() OVER (PARTITION BY t.audit_id ORDER BY t.loaded_at) = 1;

CREATE OR REPLACE VIEW ops.pipeline_run_events COPY GRANTS AS
-- One row per audit_id: Snowflake enforces no keys.
SELECT
    t.audit_id,
    t.attempt_id,
    t.deployment,
    t.dag_id,
    t.run_id,
    t.clear_number,
    t.phase,
    t.status,
    t.logical_date,
    t.data_interval_start,
    t.data_interval_end,
    t.partition_key,
    t.run_type,
    t.event_time,
    t.started_at,
    t.ended_at,
    t.duration_sec,
    t.queued_sec,
    t.error_type,
    t.error_message,
    t.trace_id,
    t.span_id,
    t.source,
    t.actor,
    t.details,
    t.next_due_at,
    t.dag_version,
    t.bundle_name,
    t.bundle_version,
    t.owner,
    t.loaded_at
FROM ops.pipeline_run_log AS t
WHERE t.audit_id IS NOT NULL
QUALIFY ROW_NUMBER() OVER (PARTITION BY t.audit_id ORDER BY t.loaded_at) = 1;

CREATE OR REPLACE VIEW ops.pipeline_change_events COPY GRANTS AS
-- One row per audit_id: Snowflake enforces no keys.
SELECT
    t.audit_id,
    t.deployment,
    t.dag_id,
    t.event_time,
    t.action,
    t.actor,
    t.target,
    t.details,
    t.loaded_at
FROM ops.pipeline_change_log AS t
WHERE t.audit_id IS NOT NULL
QUALIFY ROW_NUMBER() OVER (PARTITION BY t.audit_id ORDER BY t.loaded_at) = 1;

CREATE OR REPLACE VIEW ops.pipeline_incident_states COPY GRANTS AS
-- The latest row of each incident.
SELECT
    t.audit_id,
    t.incident_id,
    t.deployment,
    t.dag_id,
    t.kind,
    t.cause,
    t.example,
    t.event_time,
    t.opened_at,
    t.resolved_at,
    t.runs,
    t.loaded_at
FROM ops.pipeline_incident_log AS t
QUALIFY ROW_NUMBER() OVER (
    PARTITION BY t.incident_id ORDER BY t.resolved_at ASC NULLS LAST, t.runs DESC
) = 1;

CREATE OR REPLACE VIEW ops.pipeline_incidents COPY GRANTS AS
-- An incident is one DAG's trouble of one kind and cause, from when it opens until it resolves.
SELECT
    i.deployment,
    i.dag_id,
    i.kind,
    CASE WHEN i.resolved_at IS NULL THEN 'OPEN' ELSE 'RESOLVED' END AS status,
    i.cause,
    i.example,
    i.opened_at,
    i.resolved_at,
    i.runs,
    DATEDIFF('millisecond', i.opened_at, i.resolved_at) / 1000 AS time_to_recover_sec,
    i.incident_id
FROM ops.pipeline_incident_states AS i;

CREATE OR REPLACE VIEW ops.pipeline_attempts COPY GRANTS AS
-- One row per attempt, from its latest event. A mark by hand overrides the status.
-- One that ran again after a restore of Airflow's database has a row for each start.
WITH ranked AS (
    SELECT
        e.*,
        e.details:marked::VARCHAR AS marked,
        ROW_NUMBER() OVER (
            PARTITION BY e.attempt_id, e.started_at
            ORDER BY CASE e.phase WHEN 'START' THEN 2 ELSE 1 END ASC, e.event_time DESC, e.phase DESC
        ) AS recency
    FROM ops.pipeline_audit_events AS e
)

SELECT
    deployment,
    dag_id,
    task_id,
    run_id,
    map_index,
    try_number,
    status,
    CASE
        WHEN phase = 'START' OR error_type IN ('Cleared', 'FailedByAirflow') THEN FALSE
        ELSE phase = 'OVERRIDE' OR actor IS NOT NULL OR marked IS NOT NULL OR COALESCE(error_type, '') = 'MarkedFailed'
    END AS by_hand,
    will_retry,
    event_time,
    started_at,
    ended_at,
    duration_sec,
    queued_sec,
    error_type,
    actor,
    dag_version,
    bundle_name,
    bundle_version,
    owner,
    attempt_id,
    trace_id
FROM ranked
WHERE recency = 1;

CREATE OR REPLACE VIEW ops.pipeline_changes COPY GRANTS AS
-- What took effect. `status` is the state that a mark gave.
SELECT
    c.deployment,
    c.event_time,
    c.action,
    c.actor,
    NULLIF(c.dag_id, '') AS dag_id,
    c.target,
    c.details:run_id::VARCHAR AS run_id,
    UPPER(c.details:state::VARCHAR) AS status,
    c.details:note::VARCHAR AS note,
    c.details:via::VARCHAR AS via,
    c.details,
    c.audit_id
FROM ops.pipeline_change_events AS c;

CREATE OR REPLACE VIEW ops.pipeline_bottlenecks COPY GRANTS AS
-- A task's time is its work and its wait in the queue, over all its tries in the run.
WITH tasks AS (
    SELECT
        e.deployment,
        e.dag_id,
        e.run_id,
        e.trace_id,
        e.task_id,
        e.map_index,
        SUM(e.duration_sec) AS worked_sec,
        SUM(COALESCE(e.queued_sec, 0)) AS waited_sec
    FROM ops.pipeline_audit_events AS e
    WHERE e.phase = 'END' AND e.duration_sec IS NOT NULL
    GROUP BY e.deployment, e.dag_id, e.run_id, e.trace_id, e.task_id, e.map_index
),

ranked AS (
    SELECT
        tasks.*,
        ROW_NUMBER() OVER (
            PARTITION BY tasks.deployment, tasks.dag_id, tasks.run_id, tasks.trace_id
            ORDER BY tasks.worked_sec + tasks.waited_sec DESC, tasks.task_id ASC, tasks.map_index ASC
        ) AS slowness
    FROM tasks
)

SELECT
    t.deployment,
    t.dag_id,
    t.run_id,
    r.ended_at AS run_ended_at,
    r.duration_sec AS run_sec,
    t.task_id,
    t.map_index,
    t.worked_sec,
    t.waited_sec,
    (t.worked_sec + t.waited_sec) / NULLIF(r.duration_sec, 0) AS share,
    CASE WHEN t.waited_sec > t.worked_sec THEN 'waited' ELSE 'worked' END AS mostly
FROM ranked AS t
INNER JOIN ops.pipeline_run_events AS r
    ON t.deployment = r.deployment AND t.dag_id = r.dag_id AND t.run_id = r.run_id AND t.trace_id = r.trace_id
WHERE t.slowness = 1 AND r.phase = 'END';

CREATE OR REPLACE VIEW ops.pipeline_regressions COPY GRANTS AS
-- Each map index is compared with itself in earlier runs, in the order that they ended.
-- Less than a second more is noise.
WITH compared AS (
    SELECT
        e.*,
        AVG(e.duration_sec) OVER (
            PARTITION BY e.deployment, e.dag_id, e.task_id, e.map_index
            ORDER BY e.event_time ROWS BETWEEN 7 PRECEDING AND 1 PRECEDING
        ) AS usual_sec,
        COUNT(*) OVER (
            PARTITION BY e.deployment, e.dag_id, e.task_id, e.map_index
            ORDER BY e.event_time ROWS BETWEEN 7 PRECEDING AND 1 PRECEDING
        ) AS compared_with
    FROM ops.pipeline_audit_events AS e
    WHERE
        e.phase = 'END' AND e.status = 'SUCCESS' AND e.duration_sec IS NOT NULL
        AND e.actor IS NULL AND e.details:marked::VARCHAR IS NULL
),

judged AS (
    SELECT
        *,
        CASE
            WHEN compared_with >= 3 THEN GREATEST(1.5 * usual_sec, usual_sec + 1)
        END AS longest_expected_sec
    FROM compared
)

SELECT
    deployment,
    dag_id,
    task_id,
    map_index,
    run_id,
    ended_at,
    duration_sec,
    usual_sec,
    compared_with,
    duration_sec / NULLIF(usual_sec, 0) AS ratio
FROM judged
WHERE duration_sec > longest_expected_sec;

CREATE OR REPLACE VIEW ops.pipeline_running COPY GRANTS AS
-- Overdue: past three times the usual duration, and by at least ten seconds.
WITH successes AS (
    SELECT
        e.deployment,
        e.dag_id,
        e.task_id,
        e.map_index,
        e.duration_sec,
        ROW_NUMBER() OVER (
            PARTITION BY e.deployment, e.dag_id, e.task_id, e.map_index ORDER BY e.event_time DESC
        ) AS recency
    FROM ops.pipeline_audit_events AS e
    WHERE
        e.phase = 'END' AND e.status = 'SUCCESS' AND e.duration_sec IS NOT NULL
        AND e.actor IS NULL AND e.details:marked::VARCHAR IS NULL
),

usual AS (
    SELECT
        deployment,
        dag_id,
        task_id,
        map_index,
        AVG(duration_sec) AS usual_sec
    FROM successes
    WHERE recency <= 7
    GROUP BY deployment, dag_id, task_id, map_index
),

counted AS (
    SELECT
        e.*,
        DATEDIFF('millisecond', e.started_at, CURRENT_TIMESTAMP()) / 1000 AS running_sec,
        COUNT(*) OVER (PARTITION BY e.attempt_id) AS events
    FROM ops.pipeline_audit_events AS e
)

SELECT
    s.deployment,
    s.dag_id,
    s.task_id,
    s.run_id,
    s.map_index,
    s.try_number,
    s.hostname,
    s.started_at,
    s.running_sec,
    u.usual_sec,
    COALESCE(s.running_sec > 3 * u.usual_sec AND s.running_sec >= u.usual_sec + 10, FALSE) AS overdue
FROM counted AS s
LEFT JOIN usual AS u
    ON s.deployment = u.deployment AND s.dag_id = u.dag_id AND s.task_id = u.task_id AND s.map_index = u.map_index
WHERE s.phase = 'START' AND s.events = 1;

CREATE OR REPLACE VIEW ops.pipeline_flaky COPY GRANTS AS
-- The time lost runs from the start of the first failed try to the start of the one that passed.
WITH tries AS (
    SELECT
        e.deployment,
        e.dag_id,
        e.task_id,
        SUM(CASE WHEN e.status = 'FAILED' THEN 1 ELSE 0 END) AS failures,
        MIN(COALESCE(e.started_at, e.event_time)) AS first_started_at,
        MAX(CASE WHEN e.status = 'SUCCESS' THEN e.started_at END) AS passed_started_at
    FROM ops.pipeline_audit_events AS e
    WHERE
        e.phase = 'END' AND (e.status = 'SUCCESS' OR e.will_retry)
        AND e.actor IS NULL AND e.details:marked::VARCHAR IS NULL
    GROUP BY e.deployment, e.dag_id, e.run_id, e.trace_id, e.task_id, e.map_index
)

SELECT
    deployment,
    dag_id,
    task_id,
    COUNT(*) AS passes,
    COUNT(NULLIF(failures, 0)) AS passes_on_retry,
    SUM(failures) AS failed_tries,
    SUM(
        CASE WHEN failures > 0 THEN DATEDIFF('millisecond', first_started_at, passed_started_at) / 1000 END
    ) AS lost_sec
FROM tries
WHERE passed_started_at IS NOT NULL
GROUP BY deployment, dag_id, task_id
HAVING MAX(failures) > 0;

CREATE OR REPLACE VIEW ops.pipeline_failures COPY GRANTS AS
-- A cause is the real error without what varies, and the example is its latest occurrence.
WITH failed AS (
    SELECT
        e.*,
        ROW_NUMBER() OVER (PARTITION BY e.deployment, e.cause ORDER BY e.event_time DESC) AS recency
    FROM ops.pipeline_audit_events AS e
    WHERE e.status = 'FAILED'
)

SELECT
    deployment,
    cause,
    MAX(CASE WHEN recency = 1 THEN example END) AS example,
    COUNT(*) AS failures,
    COUNT(CASE WHEN NOT will_retry THEN 1 END) AS final_failures,
    COUNT(DISTINCT dag_id) AS dags,
    MAX(CASE WHEN recency = 1 THEN dag_id END) AS latest_dag_id,
    MAX(CASE WHEN recency = 1 THEN task_id END) AS latest_task_id,
    MAX(CASE WHEN recency = 1 THEN run_id END) AS latest_run_id,
    MIN(event_time) AS first_seen,
    MAX(event_time) AS last_seen
FROM failed
GROUP BY deployment, cause;

CREATE OR REPLACE VIEW ops.pipeline_windows COPY GRANTS AS
-- One row per window that a run processed with success. A failed window shows as a gap before
-- the next one. So does a run that a trigger timetable, whose windows have no length, has missed.
WITH passes AS (
    SELECT
        r.*,
        ROW_NUMBER() OVER (PARTITION BY r.attempt_id ORDER BY r.event_time DESC) AS recency
    FROM ops.pipeline_run_events AS r
    WHERE r.phase <> 'START' AND r.data_interval_start IS NOT NULL
),

processed AS (
    SELECT
        deployment,
        dag_id,
        data_interval_start,
        data_interval_end,
        COUNT(*) AS times_processed,
        MAX(next_due_at) AS next_due_at,
        MIN(ended_at) AS first_processed_at,
        MAX(ended_at) AS last_processed_at
    FROM passes
    WHERE recency = 1 AND status = 'SUCCESS'
    GROUP BY deployment, dag_id, data_interval_start, data_interval_end
),

ordered AS (
    SELECT
        p.*,
        MAX(CASE WHEN p.data_interval_end > p.data_interval_start THEN p.data_interval_end END) OVER (
            PARTITION BY p.deployment, p.dag_id
            ORDER BY p.data_interval_start, p.data_interval_end
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS covered_until,
        LAG(p.next_due_at) OVER (
            PARTITION BY p.deployment, p.dag_id ORDER BY p.data_interval_start, p.data_interval_end
        ) AS due_at,
        LAG(p.data_interval_end) OVER (
            PARTITION BY p.deployment, p.dag_id ORDER BY p.data_interval_start, p.data_interval_end
        ) AS previous_end
    FROM processed AS p
),

measured AS (
    SELECT
        o.*,
        CASE
            WHEN o.data_interval_end > o.data_interval_start
                THEN DATEDIFF('millisecond', o.covered_until, o.data_interval_start) / 1000
            -- A schedule of "every so often" slips by moments, and has missed nothing then.
            WHEN
                DATEDIFF('millisecond', o.due_at, o.data_interval_start) / 1000
                >= LEAST(60, DATEDIFF('millisecond', o.previous_end, o.due_at) / 1000)
                THEN DATEDIFF('millisecond', o.due_at, o.data_interval_start) / 1000
        END AS step_sec
    FROM ordered AS o
)

SELECT
    deployment,
    dag_id,
    data_interval_start,
    data_interval_end,
    times_processed,
    last_processed_at,
    CASE
        WHEN step_sec > 0 THEN 'gap'
        WHEN step_sec < 0 THEN 'overlap'
        WHEN times_processed > 1 THEN 'twice'
        ELSE 'ok'
    END AS finding,
    CASE WHEN step_sec > 0 THEN step_sec END AS gap_sec,
    CASE
        WHEN step_sec < 0 AND covered_until > data_interval_end
            THEN DATEDIFF('millisecond', data_interval_start, data_interval_end) / 1000
        WHEN step_sec < 0 THEN -step_sec
    END AS overlap_sec,
    DATEDIFF('millisecond', data_interval_end, first_processed_at) / 1000 AS lag_sec
FROM measured;

CREATE OR REPLACE VIEW ops.pipeline_volumes COPY GRANTS AS
-- A load is a successful attempt with rows_written, and its `moment` is its logical date in seconds.
-- Its peers are the loads nearest to the same time in earlier weeks.
-- Unions and windows stand in for joins, which planners can make quadratic here.
WITH loads AS (
    SELECT
        l.*,
        ROW_NUMBER() OVER (PARTITION BY l.series, l.moment ORDER BY l.ended_at DESC) AS recency
    FROM (
        SELECT
            e.*,
            1 AS is_wanted,
            1 AS is_compared,
            NULLIF(
                DATEDIFF('second', e.data_interval_start, e.data_interval_end), 0
            ) AS interval_sec,
            CONCAT_WS(' ', e.deployment, e.dag_id, e.task_id, e.map_index) AS series,
            DATE_PART(EPOCH_SECOND, COALESCE(e.logical_date, e.event_time)) AS moment
        FROM ops.pipeline_audit_events AS e
        WHERE e.phase = 'END' AND e.status = 'SUCCESS' AND e.rows_written IS NOT NULL
    ) AS l
),

steps AS (
    SELECT
        series,
        moment,
        is_compared,
        run_type,
        CAST(rows_written AS DOUBLE PRECISION) AS amount,
        CASE WHEN rows_written = 0 THEN 1 ELSE 0 END AS is_zero,
        ROW_NUMBER() OVER (PARTITION BY series ORDER BY moment) AS n,
        moment - LAG(moment) OVER (PARTITION BY series ORDER BY moment) AS step,
        interval_sec,
        moment - LAG(moment, 5) OVER (PARTITION BY series ORDER BY moment) AS five_steps,
        moment - MIN(moment) OVER (PARTITION BY series ORDER BY moment) AS age,
        moment - MAX(CASE WHEN rows_written > 0 THEN moment END)
            OVER (PARTITION BY series ORDER BY moment) AS since_rows,
        MIN(rows_written) OVER (
            PARTITION BY series ORDER BY moment ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS smallest_ever
    FROM loads
    WHERE recency = 1
),

-- Week 0 is an hour either side of last week. It counts in the weeks when clocks change.
shifts AS (
    SELECT
        0 AS weeks_back,
        601200 AS shift
    UNION ALL
    SELECT
        0 AS weeks_back,
        608400 AS shift
    UNION ALL
    SELECT
        1 AS weeks_back,
        604800 AS shift
    UNION ALL
    SELECT
        2 AS weeks_back,
        1209600 AS shift
    UNION ALL
    SELECT
        3 AS weeks_back,
        1814400 AS shift
    UNION ALL
    SELECT
        4 AS weeks_back,
        2419200 AS shift
    UNION ALL
    SELECT
        5 AS weeks_back,
        3024000 AS shift
    UNION ALL
    SELECT
        6 AS weeks_back,
        3628800 AS shift
    UNION ALL
    SELECT
        7 AS weeks_back,
        4233600 AS shift
    UNION ALL
    SELECT
        8 AS weeks_back,
        4838400 AS shift
),

-- Loads and the times that are looked for share a line, so a sort finds the nearest.
places AS (
    SELECT
        series,
        n,
        -1 AS weeks_back,
        COALESCE(moment - step / 2, -99999999999) AS place,
        step,
        step + COALESCE(interval_sec, step) AS gathered,
        is_zero AS seeks_for_zero,
        moment,
        is_compared,
        run_type,
        is_zero,
        five_steps,
        age,
        since_rows,
        smallest_ever,
        amount
    FROM steps
    UNION ALL
    SELECT
        s.series,
        s.n,
        w.weeks_back,
        s.moment - w.shift AS place,
        s.step,
        s.step + COALESCE(s.interval_sec, s.step) AS gathered,
        s.is_zero AS seeks_for_zero,
        NULL AS moment,
        NULL AS is_compared,
        NULL AS run_type,
        NULL AS is_zero,
        NULL AS five_steps,
        NULL AS age,
        NULL AS since_rows,
        NULL AS smallest_ever,
        NULL AS amount
    FROM steps AS s
    CROSS JOIN shifts AS w
    WHERE
        s.is_compared = 1
        AND s.age >= w.shift - 10800
        AND (
            w.weeks_back > 0
            OR s.moment % 31557600 BETWEEN 64 * 86400 AND 105 * 86400
            OR s.moment % 31557600 BETWEEN 265 * 86400 AND 319 * 86400
        )
),

placed AS (
    SELECT
        *,
        COUNT(moment) OVER (PARTITION BY series ORDER BY place) AS nearest
    FROM places
),

matched AS (
    SELECT
        *,
        MAX(moment) OVER (PARTITION BY series, nearest) AS peer_moment,
        MAX(amount) OVER (PARTITION BY series, nearest) AS peer_amount,
        MAX(CASE WHEN weeks_back < 0 THEN gathered END) OVER (PARTITION BY series, nearest) AS peer_gathered
    FROM placed
),

-- A load with another break before it, or interval, is no peer: it gathered rows for another span.
-- But more time never explains no rows.
peers AS (
    SELECT
        *,
        CASE WHEN weeks_back IN (0, 1) THEN peer_amount END AS last_week,
        CASE WHEN weeks_back > 0 THEN peer_amount END AS weekly,
        CASE WHEN weeks_back > 0 THEN NULLIF(peer_amount, 0) END AS filled
    FROM matched
    WHERE
        is_compared = 1
        OR (
            weeks_back >= 0
            AND ABS(place - peer_moment) <= LEAST(step / 2, 10800)
            AND COALESCE(peer_gathered, gathered) / (1.0 * gathered) BETWEEN 0.75 * (1 - seeks_for_zero) AND 1.25
        )
),

history AS (
    SELECT
        series,
        n,
        MAX(moment) AS moment,
        MAX(amount) AS amount,
        MAX(run_type) AS run_type,
        MAX(is_zero) AS is_zero,
        MAX(five_steps) AS five_steps,
        MAX(age) AS age,
        MAX(since_rows) AS since_rows,
        MAX(smallest_ever) AS smallest_ever,
        COUNT(weekly) AS weeks,
        COUNT(filled) AS filled_weeks,
        MIN(weekly) AS fewest_rows,
        MAX(weekly) AS most_rows,
        MIN(last_week) AS last_low,
        MAX(last_week) AS last_high,
        CASE
            WHEN COUNT(filled) > 2 THEN (SUM(filled) - MIN(filled) - MAX(filled)) / (COUNT(filled) - 2)
            ELSE AVG(filled)
        END AS usual
    FROM peers
    GROUP BY series, n
),

compared AS (
    SELECT
        *,
        NULLIF(amount, 0) / usual AS ratio,
        LAG(is_zero * filled_weeks) OVER (PARTITION BY series ORDER BY n) AS after_odd_zero
    FROM history
),

-- `lately` follows the median of the last three loads with rows, so a new level is soon expected.
levelled AS (
    SELECT
        *,
        usual * CASE
            WHEN
                COUNT(ratio) OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING) = 3
                THEN
                    SUM(ratio) OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)
                    - MIN(ratio) OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)
                    - MAX(ratio) OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)
            ELSE COALESCE(
                AVG(ratio) OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING), 1
            )
        END AS lately,
        COUNT(CASE WHEN is_zero = 0 AND after_odd_zero > 0 THEN 1 END)
            OVER (PARTITION BY series ORDER BY n ROWS BETWEEN 56 PRECEDING AND 1 PRECEDING) AS empty_spells,
        COUNT(usual) OVER (PARTITION BY series ORDER BY n ROWS BETWEEN 56 PRECEDING AND 1 PRECEDING) AS compared_before
    FROM compared
),

spread AS (
    SELECT
        *,
        AVG(ABS(amount - lately) / (amount + lately))
            OVER (PARTITION BY series, is_zero ORDER BY n ROWS BETWEEN 56 PRECEDING AND 1 PRECEDING) AS miss
    FROM levelled
),

-- The range reaches half as far again for a steady task, and much further for an erratic one.
tolerances AS (
    SELECT
        *,
        CASE
            WHEN filled_weeks >= 2 AND compared_before >= 5
                THEN 1.5 + COALESCE((1 - is_zero) * 8000 * miss * miss * miss * miss * miss, 0)
        END AS factor,
        -- Is it ever empty? Not so far; too new to say; at this time; often; by chance; no.
        CASE
            WHEN smallest_ever >= 10 AND n > 5 AND age >= 7 * 86400 THEN 1
            WHEN smallest_ever >= 10 AND run_type = 'manual' AND five_steps < 3600 THEN 1
            WHEN weeks < 3 OR compared_before < 4 THEN 0
            WHEN (last_low = 0 AND since_rows < 7 * 86400) OR 4 * filled_weeks < 3 * weeks THEN 0
            WHEN empty_spells > 0 AND 11 * (empty_spells + 1) > compared_before THEN 0
            WHEN usual < 10 AND fewest_rows < most_rows THEN 0
            ELSE 1
        END AS least_rows
    FROM spread
),

ranges AS (
    SELECT
        *,
        CASE
            WHEN least_rows = 0 AND is_zero = 1 THEN 0
            ELSE GREATEST(least_rows, COALESCE(
                ROUND(LEAST(usual, lately, COALESCE(last_low, usual)) / factor) - 5, 0
            ))
        END AS expected_low,
        ROUND(GREATEST(usual, lately, COALESCE(last_high, usual)) * factor) + 5 AS expected_high
    FROM tolerances
),

-- Every attempt gets the range of its logical date, also one that was run again.
paired AS (
    SELECT
        deployment,
        dag_id,
        task_id,
        map_index,
        run_id,
        logical_date,
        ended_at,
        rows_written,
        attempt_id,
        NULL AS expected_low,
        NULL AS expected_high,
        NULL AS weeks,
        NULL AS fewest_rows,
        NULL AS most_rows,
        series,
        moment
    FROM loads
    WHERE is_wanted = 1
    UNION ALL
    SELECT
        NULL AS deployment,
        NULL AS dag_id,
        NULL AS task_id,
        NULL AS map_index,
        NULL AS run_id,
        NULL AS logical_date,
        NULL AS ended_at,
        NULL AS rows_written,
        NULL AS attempt_id,
        expected_low,
        expected_high,
        weeks,
        fewest_rows,
        most_rows,
        series,
        moment
    FROM ranges
),

judged AS (
    SELECT
        deployment,
        dag_id,
        task_id,
        map_index,
        run_id,
        logical_date,
        ended_at,
        rows_written,
        attempt_id,
        MAX(expected_low) OVER (PARTITION BY series, moment) AS expected_low,
        MAX(expected_high) OVER (PARTITION BY series, moment) AS expected_high,
        MAX(weeks) OVER (PARTITION BY series, moment) AS weeks,
        MAX(fewest_rows) OVER (PARTITION BY series, moment) AS fewest_rows,
        MAX(most_rows) OVER (PARTITION BY series, moment) AS most_rows
    FROM paired
)

SELECT
    *,
    COALESCE(rows_written < expected_low OR rows_written > expected_high, FALSE) AS anomalous
FROM judged
WHERE attempt_id IS NOT NULL;

CREATE OR REPLACE VIEW ops.pipeline_delays COPY GRANTS AS
-- The delay runs from the start of the run to the start of the attempt.
SELECT
    e.deployment,
    e.pool,
    e.queue,
    COUNT(*) AS attempts,
    AVG(e.queued_sec) AS avg_queued_sec,
    MAX(e.queued_sec) AS max_queued_sec,
    AVG(e.run_delay_sec) AS avg_delay_sec,
    MAX(e.run_delay_sec) AS max_delay_sec
FROM ops.pipeline_audit_events AS e
WHERE e.phase = 'START'
GROUP BY e.deployment, e.pool, e.queue;

CREATE OR REPLACE VIEW ops.pipeline_costs COPY GRANTS AS
-- A procedure's queries count for the task that called it.
WITH queries AS (
    SELECT
        e.deployment,
        e.dag_id,
        e.task_id,
        q.value::VARCHAR AS query_id
    FROM ops.pipeline_audit_events AS e, LATERAL FLATTEN(input => e.details:query_ids) AS q
    UNION DISTINCT
    SELECT
        e.deployment,
        e.dag_id,
        e.task_id,
        s.value:query_id::VARCHAR AS query_id
    FROM ops.pipeline_audit_events AS e, LATERAL FLATTEN(input => e.details:statements) AS s
)

SELECT
    q.deployment,
    q.dag_id,
    q.task_id,
    CONVERT_TIMEZONE('UTC', h.start_time)::DATE AS day,
    COUNT(*) AS queries,
    SUM(h.credits_attributed_compute + COALESCE(h.credits_used_query_acceleration, 0)) AS credits
FROM queries AS q
INNER JOIN snowflake.account_usage.query_attribution_history AS h
    ON q.query_id = COALESCE(h.root_query_id, h.query_id)
GROUP BY q.deployment, q.dag_id, q.task_id, CONVERT_TIMEZONE('UTC', h.start_time)::DATE;
