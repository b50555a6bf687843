"""Every name that Lull uses in Redis."""

LOG = "lull:log"
HEAD = "lull:head"  # the log's last position, which members may read
ENVIRONMENTS = "lull:environments"  # by cluster; secret, and so beside the log
WEB_URL = "lull:web"
OWNER = "lull:owner"  # in a site's own Redis: which pool's folder it belongs to
# The eraser's hash: `dropped` counts deletions of environments, `erased` is that count at Redis's
# last rewrite, and `position` is the log's position at the last search for finished jobs.
ERASURE = "lull:erasure"
# Progress streams of two projections with outside effects, which a replay must not repeat.
JOB_LOGS_PROGRESS = "lull:posted"  # job logs and returned files
FILE_CLEANUP_PROGRESS = "lull:swept"  # the deletion of stored files
SCHEDULER_CHANNEL = "lull:scheduler"  # carries nothing: a subscriber shows that one is alive
# Only a pool with a standby has these four.
STAGED = "lull:staged"  # the batch that is committed once the standby has it
STANDBYS = "lull:standbys"  # how many must have a write before it is acknowledged: 0 or 1
BARRIER = "lull:barrier"  # a counter; a standby that has a change of it has all earlier writes
MEMBERS = "lull:members"  # from which a server that takes over makes its ACLs

INBOXES = "lull:in:"
VIEWS = "lull:view:"
CLUSTERS = f"{VIEWS}clusters"
PROCS = f"{VIEWS}procs"
JOBS = f"{VIEWS}jobs"
ALIKE = f"{VIEWS}alike"
EDITS = f"{VIEWS}edits"  # of the clusters that are too large to write again for each edit
TOTALS = f"{VIEWS}totals"
USER_TOTALS = f"{VIEWS}user-totals"
MACHINES = f"{VIEWS}machines"
SAMPLES = f"{VIEWS}samples"
EXACT_SAMPLES = "lull:exact-samples"  # with the owners' true idle times, for administrators
POLICIES = f"{VIEWS}policies"  # a stream of one entry: the desktops' config files, by name
SERVER_STATS = f"{VIEWS}vitals"
STANDBY_STATUS = f"{VIEWS}standby"
CLAIMS = f"{VIEWS}claims"  # by desktop: when it last named a job that the log does not have

QUEUE_VIEW = "queue"
HISTORY_VIEW = "history"
ACCOUNTING_VIEW = "accounting"
STATISTICS_VIEW = "statistics"
ACTIVITY_VIEW = "activity"
PINNING_VIEW = "pinning"
WORKFLOWS_VIEW = "workflows"
REPLAYABLE_VIEWS = (
    QUEUE_VIEW,
    HISTORY_VIEW,
    ACCOUNTING_VIEW,
    STATISTICS_VIEW,
    ACTIVITY_VIEW,
    PINNING_VIEW,
    WORKFLOWS_VIEW,
)


def inbox(principal: str) -> str:
    return INBOXES + principal


def feed(holder: str) -> str:
    return f"lull:feed:{holder}"


def answer(principal: str, key: str) -> str:
    return f"lull:answer:{principal}:{key}"


def stderr(job: str, attempt: int) -> str:
    """The end of a job's error file, kept until it is in a mail. Only the server may read it."""
    return f"lull:stderr:{job}:{attempt}"


def orders(desktop: str) -> str:
    return f"lull:q:{desktop}"


def progress(name: str) -> str:
    """A stream of one entry, whose id is the log position that has been reached."""
    return f"{VIEWS}progress:{name}"


def projection_channel(view: str) -> str:
    """A channel without messages. Its subscriber shows that the projection is running."""
    return f"lull:projection:{view}"


def replay(view: str) -> str:
    """Exists from the request for a rebuild until the view has been emptied."""
    return f"lull:replay:{view}"


def home(filesystem: str) -> str:
    """A stream of job log events and returned files, for a desktop on that file system."""
    return f"lull:home:{filesystem}:post"


def home_writer(filesystem: str) -> str:
    return f"lull:home:{filesystem}:writer"


def home_relief(filesystem: str) -> str:
    """Exists while a desktop whose owner is away could take over the writing."""
    return f"lull:home:{filesystem}:relief"


def delivery_claim(filesystem: str, job: str) -> str:
    """Names the desktop that is writing the job's files, and soon expires."""
    return f"lull:home:{filesystem}:claim:{job}"


def job_log_troubles(user: str) -> str:
    """A hash of the user's job logs that cannot be written."""
    return f"lull:job-log-troubles:{user}"


def home_wanted(filesystem: str) -> str:
    """A list of requests for a workflow home. Any desktop on that file system may take one."""
    return f"lull:home:{filesystem}:wanted"


def home_calls(filesystem: str) -> str:
    """A list of calls from users' pages, for any desktop on that file system. It expires soon."""
    return f"lull:home:{filesystem}:calls"


def chores(desktop: str) -> str:
    """A list of workflows' chores for that desktop. It holds environments, so it expires soon."""
    return f"lull:chores:{desktop}"


def home_progress(filesystem: str) -> str:
    return f"lull:delivered:{filesystem}"
