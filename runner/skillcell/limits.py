"""Every fixed limit, by name. `docs/reference.md` lists the ones that users meet."""

KB = 1024
MB = 1024 * KB

# Requests
REQUEST_BYTES = 8 * MB
# The longest that one request waits for a result.
WAIT_S = 300
# The most problems that one error lists.
ISSUES = 50
# The most problems in one call's arguments that are looked at for repair.
REPAIRS = 20_000
# How much of a caller's own text a message repeats.
QUOTED_CHARS = 200
# The most items in one page of an admin's list.
PAGE_ITEMS = 200

# Connections
CONNECTIONS = 16_384
HEADER_BYTES = 128 * KB
PIPELINED_REQUESTS = 32
# How much of a response the kernel, and the server, may hold for a client that is not reading.
UNSENT_BYTES = 256 * KB
# The time for a request's headers, and for a kept connection to start its next request.
HEADERS_S = 20
IDLE_CONNECTION_S = 75
# A client must send and read this fast, and may fall behind by so many seconds.
LEAST_BYTES_PER_S = 2 * KB
BODY_STALL_S = 30
RESPONSE_STALL_S = 60

# Sharing a dispatcher
# One tenant's requests in flight.
TENANT_REQUESTS = 4000
# However low a quota of calls is, other requests may come at this rate.
LEAST_REQUESTS_PER_S = 100
# How fast one holder of tokens, and one tenant, are told of refusals.
REFUSALS_PER_S = 100
TENANT_REFUSALS_PER_S = 300
# These rates allow a burst of so many seconds, and delay a request by no more than so many.
REQUEST_BURST_S = 2
PACING_S = 5
# The part of the event loop's time that requests may use while several tenants send them, and that strangers' may.
SHARED_LOOP_SHARE = 0.5
STRANGERS_LOOP_SHARE = 0.1
LOOP_BURST_S = 0.1
# Unknown tokens make a dispatcher read the ledger at most this often, and /readyz makes it check at most this often.
STRANGERS_READ_EVERY_S = 0.05
# The bytes of request bodies in memory, and again of response bodies: in all, for one tenant and for one agent.
BUFFER_BYTES = 192 * MB
TENANT_BUFFER_BYTES = 96 * MB
AGENT_BUFFER_BYTES = 64 * MB
# A body up to this size is not counted, and a response counts as this much until its size is known.
SMALL_BODY_BYTES = 64 * KB
ASSUMED_RESPONSE_BYTES = 4 * MB
# How many of one agent's larger requests may wait to be read.
WAITING_BODIES = 256
# The refusals that get an event of their own: of one kind and token, and of one tenant. The rest are counted.
REFUSAL_EVENTS_PER_MINUTE = 60
TENANT_REFUSAL_EVENTS_PER_MINUTE = 600
# How often the counts are logged, and how many of a tenant's then name their token.
REFUSAL_COUNTS_EVERY_S = 5
COUNTED_REFUSAL_KINDS = 100
# With less of Redis's memory free, a dispatcher is not ready.
READY_FREE_BYTES = 1 * MB

# A model is shown every skill of a catalog up to this size.
LISTED_SKILLS = 20
# From a larger catalog, it is shown this many of the best matches.
RECALLED_SKILLS = 10

# Search
PAGE_SKILLS = 200
QUERY_CHARS = 8192
EXAMPLE_QUERIES = 50
EXAMPLE_QUERY_CHARS = 2000
# How much is indexed of a skill's parameters, and of any one text that the embedding model reads.
INDEXED_CHARS = 8192
MODEL_TOKENS = 256
# The most events that are read of one trace, and the most test cases that are made from traces.
TRACE_EVENTS = 1000
TRACED_CASES = 10_000
EVALUATION_BYTES = 256 * MB

# Access reviews, receipts and metrics
REVIEWED_DENIALS = 500
RECEIPT_BYTES = 256 * MB
# How many skills get a label of their own in the metrics.
METRIC_SKILLS = 1000

# Files that people write
DOCUMENT_BYTES = 4 * MB
DOCUMENT_VALUES = 500_000
DOCUMENT_DEPTH = 64
SKILL_FOLDER_BYTES = 256 * MB
SKILL_FOLDER_FILES = 10_000
MANIFEST_BYTES = 512 * KB

# The ledger
# It is compacted once the entries after its snapshot pass both this size and this share of the snapshot's.
LEDGER_TAIL_BYTES = 512 * KB
LEDGER_TAIL_SHARE = 0.25
# What an entry counts as beside its own bytes, because checking its signature takes time too.
LEDGER_ENTRY_COST_BYTES = 1 * KB
# For at least this long an expired token is listed, and is told that it has expired. Then compaction drops it.
EXPIRED_TOKEN_GRACE_S = 7 * 86400

# One tenant's part of the catalog. These bind its own admins, and not the operator.
LIVE_TOKENS = 10_000
# With those that are revoked or expired, and not dropped yet.
KEPT_TOKENS = 100_000
PUBLISHER_KEYS = 1000
SECRETS = 2000
OFFERS = 5000
POLICY_BYTES = 1 * MB
POLICY_AGENTS = 5000
POLICY_DOMAINS = 1000
POLICY_GRANTS = 5000
POLICY_CONDITIONS = 1000
# How fast its admins may write to the ledger through one dispatcher, and how much at once.
CHANGED_BYTES_PER_S = 128 * KB
CHANGED_BYTES_BURST = 4 * MB
# What each write counts as beside its own bytes, because every service stops to read it.
CHANGE_COST_BYTES = 4 * KB

# Releases
# How much work is spent on comparing two schemas.
COMPARISON_STEPS = 100_000
PLUGIN_SKILLS = 200
# The most calls that may be open on a canary, or fail on it, before it is judged again.
CANARY_EXPOSURE = 15
# A conversation that a canary has turned down this often goes to the baseline.
CANARY_DECLINES = 3

# The files of a call
FILE_BYTES = 2048 * MB
CALL_FILES = 1000
# How many files one tenant may have stored. Each has a record in Redis.
TENANT_FILES = 250_000
# The largest of a skill's bundled files that an agent can read.
REFERENCE_BYTES = 16 * MB

# The registry
IMAGE_MANIFEST_BYTES = 256 * KB
IMAGE_CONFIG_BYTES = 2 * MB
IMAGE_BYTES = 8192 * MB
SIGNATURES = 16
SIGNATURE_BYTES = 64 * KB
REGISTRY_READ_S = 20
REGISTRY_UPLOAD_S = 600
REGISTRY_TOKEN_S = 900

# Cells
# The time for one request to the Docker engine, for pulling an image, for starting a cell and for importing a skill.
ENGINE_S = 30
PULL_S = 600
START_S = 60
IMPORT_S = 30
# How long a worker waits beyond a cell's own timeout.
GRACE_S = 3
PRINTED_BYTES = 1 * MB
SCRATCH_INODES = 20_000
OPEN_FILES = 1024
# The JSON parser takes 200 levels of nesting. A plan, MCP and the audit log each wrap a result in a few more.
RESULT_DEPTH = 180
SUMMARY_CHARS = 2000
NEXT_STEPS = 20

# Egress
DIAL_S = 10
LINGER_S = 1
SECRET_CHARS = 16 * KB

# Plans
PLAN_STEPS = 2000
PLAN_DEPTH = 4
PLAN_REFERENCES = 20_000
# The most steps in all of one tenant's unfinished plans.
OPEN_STEPS = 20_000
# Each plan counts against that as this many steps more than it has.
STEPS_FOR_A_PLAN = 5
PARALLEL_STEPS = 5
# No step starts once a plan's results are this large. Those that are running then may add this much more.
PLAN_RESULT_BYTES = 64 * MB
PLAN_OVERRUN_BYTES = 32 * MB
# For one tenant's plans in one dispatcher, and half as much for one agent's: the results that are held in memory, and
# the steps under way beyond each plan's first.
TENANT_CACHED_RESULT_BYTES = 64 * MB
TENANT_PARALLEL_STEPS = 1024
# For how long a step that meets a quota or an outage is sent again.
STEP_DEFERRAL_S = 900

# Calls
LEASE_S = 8
ATTEMPTS = 4
BREAKER_CRASHES = 8
BREAKER_PAUSE_S = 5
CACHED_BYTES = 256 * KB
# How long a worker keeps trying to tell Redis how a call ended.
OUTAGE_S = 300
# How many calls a worker remembers, so that it can refuse one that is put back in the queue.
REMEMBERED_CALLS = 20_000

# Sharing the queue
# A worker keeps room for one newcomer's cell for each so many MB of its pool, and one slot for each so many.
NEWCOMER_MB = 256
POOL_MB_FOR_ONE_RESERVED = 2000
SLOTS_FOR_ONE_RESERVED = 8
# The part of its tenant's backlog, open steps, memory in Redis, log budget and files that one agent may use.
AGENT_SHARE = 0.75
# The part of a day's log budget that a tenant may use at once.
LOG_BURST_SHARE = 0.1
# A larger input, envelope or event is kept in the object store, and stays there this long after its last use.
INLINE_BYTES = 256 * KB
LARGE_VALUE_GRACE_S = 600
# How often a service says which object store it has, and for how long that counts.
STORE_ANNOUNCEMENT_EVERY_S = 10
STORE_ANNOUNCEMENT_S = 60
# Of a dry run's input, the log keeps no more than this.
DRY_RUN_AUDITED_BYTES = 64 * KB

# The dispatcher's threads for requests: in all, for one tenant, and for one agent. Half of the first two are kept for
# tenants, and for agents, that have none.
THREADS = 64
TENANT_THREADS = 12
AGENT_THREADS = 4
# The CPU seconds a second that those threads may use in all, and how far one tenant may run ahead of its share.
THREAD_CPU_SHARE = 0.75
THREAD_CPU_BURST_S = 1.0
# The payloads that erasure and retention delete in one transaction.
ERASED_BYTES = 16 * MB
# A call is checked on the event loop up to this size and this cost, which is its values times its schema's weight.
LOOP_BODY_BYTES = 2 * MB
LOOP_CHECK_COST = 100_000
# The same budget for those checks. An agent that has spent its part has its calls checked by a helper process.
LOOP_CPU_SHARE = 0.3
LOOP_CPU_BURST_S = 0.1
# The helper processes: how many, the CPU time and memory of one check, and how long its answer is waited for.
HELPERS = 5
HELPER_CPU_S = 20
HELPER_BYTES = 1024 * MB
HELPER_WAIT_S = 120
HELPER_CPU_BURST_S = 2.0
# How many permits and compiled schemas are kept for each tenant.
CACHED_PERMITS = 2048


# Sharing a worker
# By default a worker has a slot for each of the smallest cells that its pool could hold, and a few more.
SMALLEST_CELL_MB = 32
SPARE_SLOTS = 8
WORKER_SLOTS = 1024
# The most threads of one worker that wait on Redis for a call.
LISTENERS = 4
# How long a cell's boot counts against the starts that may run at once.
BOOT_TURN_S = 1
# Beyond one pull for each core, this many more may run for tenants that have none.
EXTRA_PULLS = 4
# The CPU weight that a tenant's working cells share, which is a container's default, and the least that one gets.
CPU_WEIGHT = 1024
LEAST_CPU_WEIGHT = 16
# A call whose cell sent more than this waits for a turn to have it parsed, checked and stored.
LARGE_RESULT_BYTES = 128 * KB
# A call's input and output may fill this part of its memory limit again in the worker. What calls need beyond that
# comes out of an allowance, which is this part of the pool but has room for the largest call.
BUFFER_SHARE = 0.25
EXTRA_BUFFER_SHARE = 0.125
LEAST_EXTRA_BUFFER_MB = 256
# The most connections that a worker's proxy serves at once.
EGRESS_CONNECTIONS = 2048
# A tenant or an agent may take more connections or buffers while it holds less than this many times what is free.
TENANT_TIMES_FREE = 8
AGENT_TIMES_FREE = 4
