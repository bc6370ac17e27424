-- A claim sees each train's due jobs as a lane, and gives out its free slots in rounds.

-- Puts each lane's head on its first job at or after where the head is now, and drops the lanes that have none.
CREATE FUNCTION shunter_find_heads(lanes shunter_lane[]) RETURNS shunter_lane[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (
            lane.name, lane.stage, (first.priority, first.tenant, first.rank), rest.is_limited,
            NOT rest.is_limited AND following IS DISTINCT FROM first.priority
                AND (SELECT paused FROM shunter_tenants WHERE name = first.tenant) IS NOT TRUE,
            following IS NULL, lane.served
        )::shunter_lane
        FROM unnest(lanes) lane, LATERAL (
            SELECT {PRIORITY_OF_RANK} AS priority, tenant, rank FROM shunter_queue
            WHERE stage = lane.stage AND train = lane.name
                AND ({PRIORITY_OF_RANK}, tenant, rank) >= ((head).priority, (head).tenant, (head).rank)
            ORDER BY {IN_LANE_ORDER} LIMIT 1
        ) first, LATERAL (
            SELECT {IS_LIMITED} AS is_limited, (
                SELECT {PRIORITY_OF_RANK} FROM shunter_queue
                WHERE stage = lane.stage AND train = lane.name
                    AND ({PRIORITY_OF_RANK}, tenant) > (first.priority, first.tenant)
                ORDER BY {IN_LANE_ORDER} LIMIT 1
            ) AS following
            FROM shunter_trains t WHERE t.name = lane.name AND NOT t.paused OFFSET 0
        ) rest);
END $$;

-- Moves each head up to its floor, unless a job of a higher priority or another tenant lies below. See floors.py.
CREATE FUNCTION shunter_raise_to_floors(lanes shunter_lane[], floors shunter_share[]) RETURNS shunter_lane[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (lane.name, lane.stage, coalesce((
            SELECT floor.head FROM unnest(floors) floor
            WHERE (floor.name, floor.stage) = (lane.name, lane.stage) AND coalesce((
                SELECT rank FROM shunter_queue WHERE stage = lane.stage AND train = lane.name
                    AND {PRIORITY_OF_RANK} < (floor.head).priority ORDER BY {IN_LANE_ORDER} LIMIT 1
            ), (
                SELECT rank FROM shunter_queue WHERE stage = lane.stage AND train = lane.name
                    AND {PRIORITY_OF_RANK} = (floor.head).priority AND tenant < (floor.head).tenant
                ORDER BY {IN_LANE_ORDER} LIMIT 1
            )) IS NULL
        ), lane.head), NULL, NULL, NULL, 0)::shunter_lane
        FROM unnest(lanes) lane);
END $$;

-- Shares the slots equally among the lanes at the highest priority, and each lane's part among its tenants. The lanes
-- that have had the fewest get any odd slots. `spent` are the shares of earlier rounds that found too few jobs.
CREATE FUNCTION shunter_share_slots(
    lanes shunter_lane[], slots integer, spent shunter_share[], now float8, INOUT turns shunter_turn[],
    OUT shares shunter_share[], OUT finished shunter_lane[], OUT ask_again_at float8
) LANGUAGE plpgsql AS $$
DECLARE
    others shunter_lane[];
    quotas bigint[];
    dealt record;
    limited text[] := ARRAY[]::text[];
    real_name text;
BEGIN
    SELECT array_agg((name, stage, head, quota)::shunter_share) FILTER (WHERE is_plain),
        array_agg((name, stage, head, is_limited, is_plain, is_last, served)::shunter_lane) FILTER (WHERE NOT is_plain),
        array_agg(quota) FILTER (WHERE NOT is_plain)
    INTO shares, others, quotas FROM (
        SELECT *, (slots + count(*) OVER whole - row_number() OVER whole) / count(*) OVER whole AS quota
        FROM unnest(lanes) WITH ORDINALITY WHERE (head).priority = (SELECT min((head).priority) FROM unnest(lanes))
        WINDOW whole AS (ORDER BY served, ordinality ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
    ) lane WHERE quota > 0;

    FOR place IN 1..coalesce(cardinality(others), 0) LOOP
        -- The lanes of one limited train share its room, so they are served in different rounds.
        IF (others[place]).is_limited THEN
            SELECT coalesce(renamed_to, name) INTO real_name FROM shunter_trains WHERE name = (others[place]).name;
            CONTINUE WHEN real_name = ANY(limited);
        END IF;
        dealt := shunter_share_among_tenants(others[place], quotas[place], spent, now, turns);
        turns := dealt.turns;
        shares := shares || dealt.shares;
        ask_again_at := least(ask_again_at, dealt.ask_again_at);
        IF dealt.shares IS NULL THEN
            finished := finished || others[place];
        ELSIF (others[place]).is_limited THEN
            limited := limited || real_name;
        END IF;
    END LOOP;
END $$;

-- Gives each tenant as many slots in a row as its weight, going on from where this worker's last claim stopped.
CREATE FUNCTION shunter_share_among_tenants(
    lane shunter_lane, quota bigint, spent shunter_share[], now float8, INOUT turns shunter_turn[],
    OUT shares shunter_share[], OUT ask_again_at float8
) LANGUAGE plpgsql AS $$
DECLARE
    lane_name text := lane.name;
    source smallint := lane.stage;
    priority bigint := (lane.head).priority;
    turn shunter_turn := (SELECT t FROM unnest(turns) t WHERE (t.train, t.stage, t.level) = (lane_name, source, priority));
    low text COLLATE "C" := coalesce(turn.tenant, '');
    high text COLLATE "C";
    skipped text[] := ARRAY(
        SELECT (head).tenant FROM unnest(spent) WHERE name = lane_name AND stage = source AND (head).priority = priority);
    names text[];
    weights bigint[];
    rooms bigint[];
BEGIN
    IF lane.is_limited THEN
        SELECT least(quota, concurrency_room, rate_room) INTO quota FROM ({lanes[source,now,= lane_name]}) room;
        IF coalesce(quota, 0) <= 0 THEN
            RETURN;
        END IF;
    END IF;

    -- First the tenants from the turn on, then those before it. The first may have used up its turn already.
    FOR pass IN 1..2 LOOP
        SELECT names || array_agg(tenant), weights || array_agg(weight), rooms || array_agg(least(quota, concurrency_room, rate_room))
        INTO names, weights, rooms FROM (
            SELECT * FROM ({tenants_with_room[lane_name,source,priority,low,high,now]}) tenant
            WHERE tenant <> ALL(skipped) LIMIT quota + 1 - coalesce(cardinality(names), 0)
        ) found;
        EXIT WHEN low = '' OR cardinality(names) > quota;
        high := low;
        low := '';
    END LOOP;
    IF lane.is_limited AND coalesce(cardinality(names), 0) <= quota THEN
        ask_again_at := ({tenant_rate_frees_at[lane_name,now]});
    END IF;
    IF names IS NULL THEN
        RETURN;
    END IF;

    -- The tenants' weights are laid end to end on a circle, and the slots are counted off round it.
    WITH circle AS MATERIALIZED (
        SELECT *, sum(weight) OVER (ROWS UNBOUNDED PRECEDING)::bigint - weight AS begins, sum(weight) OVER ()::bigint AS whole,
            CASE WHEN names[1] = turn.tenant THEN least(turn.used, weights[1]) ELSE 0 END AS used
        FROM (SELECT unnest(names), unnest(weights), unnest(rooms)) found (tenant, weight, room)
    )
    SELECT ARRAY(
        SELECT (lane_name, source, (priority, tenant, 0), slots)::shunter_share FROM circle, least(room,
            (used + quota) / whole * weight + least(greatest((used + quota) % whole - begins, 0), weight)
                - least(greatest(used - begins, 0), weight)
        ) slots WHERE slots > 0
    ), lane_name, source, priority, tenant, (used + quota - 1) % whole - begins + 1
    INTO shares, turn.train, turn.stage, turn.level, turn.tenant, turn.used
    FROM circle WHERE (used + quota - 1) % whole - begins BETWEEN 0 AND weight - 1;
    turns := ARRAY(SELECT t FROM unnest(turns) t WHERE (t.train, t.stage, t.level) <> (lane_name, source, priority)) || turn;
END $$;

-- After a round: counts what each lane got, and moves on to the next priority those that have no more at this one.
CREATE FUNCTION shunter_advance_lanes(
    INOUT lanes shunter_lane[], INOUT spent shunter_share[], shares shunter_share[], seen bigint[],
    finished shunter_lane[]
) LANGUAGE plpgsql SET enable_hashjoin = on SET enable_nestloop = off AS $$
BEGIN
    WITH tally AS MATERIALIZED (
        SELECT name, stage, head, started, coalesce(looked_at, 0) < quota AS is_short
        FROM unnest(shares) WITH ORDINALITY share LEFT JOIN (
            SELECT abs(number) AS ordinality, count(*) AS looked_at, count(*) FILTER (WHERE number > 0) AS started
            FROM unnest(seen) number GROUP BY 1
        ) counted USING (ordinality)
    )
    SELECT spent || ARRAY(SELECT (name, stage, head, 0)::shunter_share FROM tally WHERE is_short), ARRAY(
        SELECT (
            name, stage,
            CASE WHEN is_plain AND is_short OR (name, stage) IN (SELECT name, stage FROM unnest(finished))
                THEN ((head).priority + 1, '', 0)::shunter_place ELSE head END,
            NULL, NULL, NULL, served + coalesce(started, 0)
        )::shunter_lane
        FROM unnest(lanes) WITH ORDINALITY lane LEFT JOIN (
            SELECT name, stage, sum(started) AS started, bool_or(is_short) AS is_short FROM tally GROUP BY name, stage
        ) total USING (name, stage) ORDER BY ordinality)
    INTO spent, lanes;
END $$;
