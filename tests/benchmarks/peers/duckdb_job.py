"""The same join on a file of JSON lines, in DuckDB on one thread. Argument: the file."""

import json
import sys

import duckdb

db = duckdb.connect(config={"threads": 1})
db.execute(
    """create table events as select * from read_ndjson(?, columns = {type: 'text', id: 'text', time: 'timestamp',
    pool: 'text', visitor: 'text', lines: 'text[]', context: 'struct(device text)', value: 'double'})""",
    [sys.argv[1]],
)
db.execute("""
    create table observations as
    with windows as (
        select pool, visitor, min(time) as time, arg_min(lines, time) as lines
        from events where type = 'impression' group by all),
    outcomes as (select distinct visitor, id, time, value from events where type = 'outcome'),
    rewards as (
        select w.pool, w.visitor, sum(o.value) as reward from windows w join outcomes o
        on o.visitor = w.visitor and o.time >= w.time and o.time < w.time + interval 14 day group by all)
    select pool, lines, coalesce(reward, 0) as reward from windows left join rewards using (pool, visitor)
""")
db.execute("""
    select pool, a, b, count(*), sum(reward)
    from (select pool, a, unnest(lines) as b, reward
          from (select pool, unnest(lines) as a, lines, reward from observations))
    group by all
""").fetchall()
for pool, count, mean in db.execute("select pool, count(*), avg(reward) from observations group by all").fetchall():
    print(json.dumps({"kind": "weights", "pool": pool, "observations": count, "mean_reward": mean}))
