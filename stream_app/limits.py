"""The limits on events and pools. Past one, a record is rejected with its reason, or a setting is refused."""

RECORD_BYTES = 1 << 20
NAME_BYTES = 128
LINES_PER_PAGE = 64
LINES_PER_POOL = 1_000
POOLS = 10_000
# Pools and lines that no setting names wait for so many windows, once a shard or a pool has more than a few of them.
PROBATION_WINDOWS, POOLS_WITHOUT_PROBATION, LINES_WITHOUT_PROBATION = 20, 20, 100
WINDOWS_ON_PROBATION = 50_000
COMBINATIONS_PER_POOL = 256
LINES_TIMES_COMBINATIONS = 20_000
WATCHED_METRICS = 8
TEXT_BYTES_PER_POOL = 300_000
# A window of a million such values, squared and summed over 2^64 observations, is still finite.
VALUE = 1e15
# A user id that gains more devices than this in 30 days is shared by a crowd.
DEVICES_PER_PERSON = 100
ACCOUNTS_PER_USER = 50
# One person's outcomes, times the windows that each lies in.
OUTCOME_PAIRS = 2_000_000
WAITING_OUTCOMES_PER_SHARD = 5_000_000
# The history of the settings keeps its latest versions within both.
SETTINGS_VERSIONS, HISTORY_BYTES = 500, 32 << 20
# What we write stays under Kafka's default limit of 1 MB, with room for keys and headers.
OUTPUT_BYTES = 900_000
BODY_BYTES = 10 << 20
EVENTS_PER_REQUEST = 100_000
