"""All that the head and a worker say to each other, in the order in which it is said."""

from rlboot.link.channel import Topic
from rlboot.runtimes.ray.daemons import Invitation
from rlboot.runtimes.torchrun.plan import Plan
from rlboot.specs.report import Report
from rlboot.specs.verdict import Verdict

PREPARED = Topic("prepared", bool)  # worker: I have the job's code and packages
RAY = Topic("ray", Invitation)  # head: this is where my Ray will be
PLAN = Topic("plan", Plan)  # head, where there is no Ray: these GPUs train, and these serve
READY = Topic("ready", bool)  # worker: my Ray is up and I am watching it, or my GPUs work and my server is healthy
GO = Topic("go", bool)  # head: my Ray is up, so join it; or where there is no Ray, start your ranks
DONE = Topic("done", Verdict)  # worker: this is how my ranks ended
ALARM = Topic("alarm", Verdict)  # worker: this happened here; unless you know of something earlier, end the job
RAY_STOPPED = Topic("ray-stopped", bool)  # head: the job ran `ray stop`, so expect your Ray to end
STALL = Topic("stall", bool)  # head: the job has gone silent; where do your processes stand?
STACKS = Topic("stacks", str)  # worker: here
ROLL_CALL = Topic("roll-call", bool)  # head: the job failed, and if true, for no known cause; are you still there?
PRESENT = Topic("present", bool)  # worker: yes
VERDICT = Topic("verdict", Verdict)  # head: this is how it ends
REPORT = Topic("report", Report)  # head: the job has ended and my files are written, so you may go
FAREWELL = Topic("farewell", bool)  # worker: my files are written too
