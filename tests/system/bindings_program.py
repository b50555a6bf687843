"""A program that uses HTCondor's bindings, and prints everything that it gets from them.

test_bindings.py runs it on HTCondor and on Lull. Its argument is the module to import.
"""

import datetime
import importlib
import json
import os
import pathlib
import pickle
import sys
import time

htcondor = importlib.import_module(sys.argv[1])
classad = importlib.import_module(sys.argv[1].replace("htcondor", "classad"))
IS_OLD = sys.argv[1] == "htcondor"
Submit, Act, Ad, Expr = htcondor.Submit, htcondor.JobAction, classad.ClassAd, classad.ExprTree

HELD = {"executable": "/bin/sleep", "arguments": "600", "hold": "true"}
seen = {}


def plain(value):
    """The value with its types, and without the name of the working folder."""
    if isinstance(value, (Ad, dict)):
        return [type(value).__name__, {name: plain(value[name]) for name in value}]
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, list(map(plain, value))]
    if isinstance(value, classad.Value):
        return f"Value {value.name}"
    return f"{type(value).__name__} {value!r}".replace(os.getcwd(), ".")


def see(lines, **names):
    """Records each line's value, or else which `except` clause would catch its error."""
    for line in filter(None, map(str.strip, lines.splitlines())):
        try:
            value = plain(eval(line, globals() | names))
        except Exception as error:
            own = (htcondor.HTCondorException, classad.ClassAdException)
            kinds = (*own, KeyError, ValueError, TypeError, NotImplementedError)
            caught = [kind.__name__ for kind in kinds if isinstance(error, kind)]
            assert caught, (line, error)
            value = f"raises {caught[0]}"
            print(line, repr(error), file=sys.stderr)
        seen[topic][f"{len(seen[topic])}: {line}"] = value


def types(ad):
    return {name: type(ad[name]).__name__ for name in ad}


def until(condition):
    deadline = time.monotonic() + 80
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def rows(ads, *names):
    return [[ad.get(name) for name in names] for ad in sorted(ads, key=lambda ad: ad["ProcId"])]


def queued(cluster, *names):
    return rows(schedd.query(f"ClusterId == {int(cluster)}"), *names)


def finished(cluster, count):
    ads = list(schedd.history(f"ClusterId == {cluster}", [], count))
    return ads if len(ads) == count else None


def act(*arguments):
    """TotalJobAds is left out, since removed jobs take a moment to leave."""
    result = schedd.act(*arguments)
    return result and {name: result[name] for name in result if name != "TotalJobAds"}


def enums():
    names = "AdTypes DaemonTypes JobAction JobStatus QueryOpts TransactionFlags SubmitMethod"
    for name in f"{names} JobEventType FileTransferEventType LogLevel SubsystemType".split():
        see(f"{{name: int(one) for name, one in htcondor.{name}.__members__.items()}}")
    see("""
        htcondor.version().split()[0], htcondor.platform().split()[0], type(classad.version())
        htcondor.param["no_such_setting"]
        htcondor.param.get("no_such_setting", 5), "FULL_HOSTNAME" in htcondor.param
        htcondor.param["opsys"], type(htcondor.param["COLLECTOR_HOST"])
        htcondor.param.update(Mine="1"), htcondor.param["MINE"]
        htcondor.param.update(Mine=1)
        htcondor.reload_config(), htcondor.param.get("Mine")
    """)


def ads():
    ad = Ad("""[b = 1; A = "x\\n\\"y"; c = b + 1; l = {1, "a", b + 1, [z = 1], {2}}; f = 1.5;
        nn = [q = 2; r = q + 1]; u = undefined; g = -3; e = error; t = true; m = a =?= b]""")
    job = Ad({"Size": 5, "Requirements": Expr("TARGET.Memory > MY.Size")})
    machine = Ad({"Memory": 9, "Requirements": False})
    pathlib.Path("ads").write_text('# a note\nA = 1\nB = "é"\n\nA = 2\n')
    see(
        r"""
        ad, list(ad), len(ad), "B" in ad, "x" in ad, ad.get("x"), ad.lookup("b")
        str(ad), repr(ad), ad.printOld(), ad.printJson(), str(Ad()), repr(Ad())
        [ad.eval(name) for name in ad], ad["c"].eval(), ad["c"].eval(ad), ad["c"] == 2
        ad["x"]
        ad[1]
        ad.pop("x")
        Ad("a = 1")
        Ad(5)
        Expr("1 +")
        pickle.loads(pickle.dumps(ad)) == ad, Ad({"a": 1}) == Ad("[A = 1]"), ad == Ad()
        Ad({"n": None, "b": b"x", "v": classad.Value.Error, "t": (1, "2"), "d": {"a": -0.5}})
        Ad({"d": datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)}), Ad({"q": 'a"\\\t'})
        Expr("absTime(100)").eval(), Expr("relTime(100)").eval(), Expr("split(\"a b\")").eval()
        Expr("1 + 2").simplify(), Expr("x + 2").simplify(), Expr(), Expr(Expr("a||b"))
        str(Expr("{1, 2}")), str(Expr("1.5 * a.b[1] ?: 3")), Expr("a+1") == Expr("a + 1")
        job["Requirements"].eval(job, machine), machine.matches(job), job.matches(machine)
        job.symmetricMatch(machine), ad.flatten(Expr("c + 1")), ad.flatten(Expr("x > c + b"))
        ad.externalRefs(Expr("c + x + TARGET.y + MY.z")), ad.internalRefs(Expr("c + x + MY.f"))
        classad.quote('a"b\\\n'), classad.unquote('"a\\"b"')
        classad.unquote("1")
        list(classad.parseAds("a = 1\nb = 2\n\na = 3\n")), list(classad.parseAds('[a="]"] [b=2]'))
        classad.parseOne("a = 1\nb = 2\n\na = 3\n"), classad.parseOne(""), classad.parseNext("")
        classad.parseOne(ad.printJson(), classad.ParserType.JSON)
        classad.parseOne(open("ads", encoding="utf-8"))
        [classad.parseNext(file)["A"] for file in [open("ads", encoding="utf-8")] * 2]
        """,
        **locals(),
        datetime=datetime,
        pickle=pickle,
    )


def descriptions():
    one = Submit({"executable": "x", "+Foo": 1, "Arguments": " $(Process) $(a) ", "a": "$(No)y"})
    listed = Submit("# a note\nb = 1\nb = $(b)2\nqueue 2 x,y from (\n 1 2 3\n 4,5\n)")
    see(
        r"""
        dict(one), str(one), repr(one), len(one), one["ARGUMENTS"], one.expand("arguments")
        one["nothing"]
        one.expand("nothing")
        one.getQArgs(), one.itemdata(), one.getSubmitMethod(), one.issue_credentials()
        one.update({"A": "$(a)z", "+Bar": "2"}), dict(one), one.setdefault("c", "3")
        one.update(a=5)
        one.pop("a")
        one.setQArgs("queue 3"), one.getQArgs(), str(Submit(str(one)))
        one.setSubmitMethod(5)
        one.setSubmitMethod(105), one.getSubmitMethod()
        dict(listed), listed.getQArgs(), list(listed.itemdata())
        list(one.itemdata("in (a b)")), list(one.itemdata("queue f matching ad*"))
        dict(Submit({"a": True, "p": pathlib.Path("q"), "c": Ad({"z": 1})}, b="2"))
        str(Submit()), str(Submit("a = 1", queue="4")), str(Submit("a = 1\nqueue 3\nb = 2\nqueue"))
        Submit({"a": None})
        Submit({"queue": "1"})
        Submit({"a b": "1"})
        Submit("nonsense here")
        Submit(5)
        """,
        **locals(),
        pathlib=pathlib,
    )


def submitting():
    tagged = Submit({**HELD, "arguments": "$(a) $(b:none)", "+Tag": '"$(Item)$(Step)"'})
    items = [{"a": "1 2", "b": "x,y"}, {"a": "$(Process)", "b": "z"}, {"a": "3"}]
    result = schedd.submit(tagged, count=2, itemdata=iter(items))
    listed = Submit("executable=/bin/echo\nhold=true\narguments=$(x)\nqueue 2 x from (\na\nb\n)")
    see(
        """
        result.num_procs(), result.first_proc(), int(result) == result.cluster()
        [result.clusterad().get(name) for name in ("Cmd", "Iwd", "ProcId", "JobUniverse")]
        result.clusterad()["ClusterId"] == result.cluster(), type(result.cluster())
        queued(result, "ProcId", "Args", "Tag", "JobStatus", "HoldReasonCode", "RequestCpus")
        queued(schedd.submit(tagged, itemdata=iter(["p q", "r"])), "Tag")
        queued(schedd.submit(tagged, queue="2 in (u v)"), "Tag")
        queued(schedd.submit(listed), "Args"), queued(schedd.submit(listed, count=1), "Args")
        queued(schedd.submit(listed, itemdata=None), "Args")
        schedd.submit(tagged, count=2, queue="3")
        schedd.submit(tagged, itemdata=iter([{"a": "1\\nb"}]))
        schedd.submit(tagged, itemdata=iter([5]))
        schedd.submit(HELD)
        schedd.submit(Submit({"arguments": "1"}))
        schedd.submit(Submit({**HELD, "requirements": "1 +"}))
        schedd.spool(result)
        schedd.reschedule(), htcondor.Schedd("a name")
        """,
        **locals(),
    )


def querying():
    schedd.act(Act.Remove, "true")
    until(lambda: not schedd.query())
    job = Submit({**HELD, "+N": "$(Process)", "+Twice": "N * 2", "+L": '{1, "a"}', "+F": "0.5"})
    c = schedd.submit(job, count=4).cluster()
    see(
        """
        queued(c, "N", "Twice", "L", "F"), [ad.eval("Twice") for ad in schedd.query("N == 3")]
        types(schedd.query(f"ClusterId == {c} && ProcId == 1", ["n", "Absent", "QDate"])[0])
        types(schedd.query(projection=["Twice"])[0])
        len(schedd.query(limit=2)), schedd.query("false"), schedd.query(f"ClusterId == {c + 9}")
        sorted(schedd.query(Expr("N > 1"), callback=lambda ad: ad["N"] if ad["N"] > 2 else None))
        rows(schedd.query(f"(ProcId == 0 || 2 == MY.ProcId) && member(ClusterId, {{{c}}})"), "N")
        rows(schedd.query(f"ClusterId == {c} && ProcId == 1 || N == 3"), "N")
        rows(schedd.query(opts=htcondor.QueryOpts.DefaultMyJobsOnly), "N")
        [schedd.query(opts=htcondor.QueryOpts.SummaryOnly)[0][name] for name in ("Jobs", "Held")]
        schedd.query("1 +")
        schedd.edit(c, "Note", classad.quote("a b")), schedd.edit([f"{c}.1"], "N", Expr("5 + 5"))
        schedd.edit("N == 2", "RequestMemory", 300), schedd.edit(f"{c}.3", "Flag", "True")
        queued(c, "Note", "N", "Flag"), queued(c, "RequestMemory")[2]
        schedd.edit("false", "N", "1")
        schedd.edit(f"{c}.9", "N", "1")
        schedd.edit(c, "ClusterId", "7")
        schedd.edit(c, "Requirements", "false")
        act(Act.Release, [f"{c}.0", f"{c}.9"]), queued(c, "JobStatus")
        act(Act.Release, c), act(Act.Hold, f"{c}.1"), act(Act.Release, "JobStatus == 1")
        act(Act.Release, f"{c}.0"), act(Act.Vacate, f"{c}.0"), act(Act.RemoveX, f"{c}.0")
        act(Act.Hold, [f"{c}.0", f"{c}.1"]), queued(c, "JobStatus", "HoldReasonCode")[:2]
        act(Act.Hold, c), act(Act.Remove, "false"), act(Act.Remove, c + 9)
        act(Act.Release, Expr("ProcId < 2")), act(Act.Hold, str(c))
        sorted(schedd.act(Act.Remove, f"{c}.3"))
        act(Act.Remove, [str(c)])["TotalSuccess"], rows(until(lambda: finished(c, 4)), "JobStatus")
        act(3, c)
        act(Act.Remove, 1.5)
        act(Act.Remove, ["x"])
        act(Act.Remove, "1 +")
        """,
        **locals(),
    )


def running():
    script = pathlib.Path("job.sh")
    script.write_text(
        '#!/bin/sh\necho "$1 $GIVEN $PYTHONPATH"\n[ $1 = 9 ] && kill -9 $$\nexit $1\n'
    )
    script.chmod(0o755)
    os.environ["GIVEN"] = "given"
    job = {"executable": "job.sh", "arguments": "$(Item)", "log": "job.log", "getenv": "true"}
    job |= {"output": "$(Item).out", "request_memory": "64"}
    pathlib.Path("job.log").unlink(missing_ok=True)
    clusters = []
    for item in "039":
        clusters.append(schedd.submit(Submit(job), itemdata=iter([item])).cluster())
        until(lambda: finished(clusters[-1], 1))
    a, b, c = clusters
    log, events = htcondor.JobEventLog("job.log"), []
    for event in log.events(stop_after=60):
        if event.type.name in ("SUBMIT", "EXECUTE", "JOB_TERMINATED"):
            events.append(event)
        if len(events) == 9:
            break

    def ends(*arguments, **keywords):
        return [clusters.index(ad["ClusterId"]) for ad in schedd.history(*arguments, **keywords)]

    see(
        """
        [[e.type.name, clusters.index(e.cluster), e.proc, e["MyType"]] for e in by_job]
        [[e.get(name) for name in ends_of_events] for e in by_job[2::3]]
        abs(events[0].timestamp - time.time()) < 300, list(log.events(0)), log.close()
        [open(f"{item}.out").read() for item in "039"]
        [rows(finished(n, 1), "JobStatus", "ExitCode", "ExitBySignal") for n in clusters]
        ends(f"ClusterId >= {a}", ["ClusterId"]), ends(f"ClusterId == {a} || ClusterId == {c}", [])
        ends(None, [], 2), ends("true", [], since=a), ends("true", [], since=f"{b}.0")
        ends(f"ClusterId == {a}", [], since=b), ends(f"ClusterId == {c}", [], since=b)
        ends(f"ClusterId == {a}", [], 1, since=10**9), ends("true", [], since="ExitCode == 3")
        types(list(schedd.history(f"ClusterId == {b}", ["ExitCode", "Cmd"]))[0])
        """,
        **locals(),
        by_job=sorted(events, key=lambda event: event.cluster),
        ends_of_events=("TerminatedNormally", "ReturnValue", "TerminatedBySignal", "RequestMemory"),
    )


def spooling():
    pathlib.Path("in").write_text("spooled\n")
    files = {"transfer_input_files": "in", "output": "spool.out"}
    result = schedd.submit(Submit(executable="/bin/cat", arguments="in", **files), spool=True)
    schedd.spool(result)
    until(lambda: queued(result, "JobStatus") == [[4]])
    see(
        """
        schedd.retrieve(result.cluster()), open("spool.out").read()
        """,
        **locals(),
    )


def events():
    """The logs are the test's own, so that both readers get the same text."""
    log = htcondor.JobEventLog("written.log")
    first = next(log.events(0))
    rest = list(pickle.loads(pickle.dumps(log)).events(0))
    for event in (first, *rest):
        see("dict(e), repr(e), e.type.name, str(e.type), e.timestamp", e=event)
        # HTCondor writes an event anew, and for these two leaves out lines that the file has.
        is_shortened = event.type.name in ("CHECKPOINTED", "JOB_EVICTED")
        see("str(e).splitlines()[0]" if is_shortened else "str(e)", e=event)
    with open("growing.log", "w") as file, htcondor.JobEventLog("growing.log") as growing:
        for part in (str(first)[:30], f"{str(first)[30:]}...\n"):
            print(part, end="", file=file, flush=True)
            see("[event.type.name for event in log.events(0)]", log=growing)
    see("""
        htcondor.JobEventLog("absent.log")
        htcondor.JobEventLog("")
        htcondor.JobEventLog("written.log").events("1")
    """)


def collector():
    pool, kinds, daemons = htcondor.Collector(), htcondor.AdTypes, htcondor.DaemonTypes
    found = pool.locate(daemons.Schedd)
    machine = until(lambda: pool.query(kinds.Startd))[0]
    names = "Name Machine Cpus Memory State Activity OpSys Arch LoadAvg MyType MyAddress"
    see(
        """
        {name: types(machine)[name] for name in names.split()}, machine["MyType"], machine["OpSys"]
        types(pool.query(kinds.Startd, "Memory > 0", ["Cpus"])[0])
        pool.query(kinds.Startd, "false"), len(pool.locateAll(daemons.Schedd))
        [type(found[name]) for name in ("Name", "Machine", "MyAddress", "CondorVersion")]
        pool.locate(daemons.Schedd, found["Name"])["Name"] == found["Name"]
        pool.locate(daemons.Schedd, "nobody@localhost")
        htcondor.Schedd(found).query("false")
        len(htcondor.Collector(htcondor.param["COLLECTOR_HOST"]).query(kinds.Schedd))
        type(pool.query(kinds.Schedd)[0]["TotalIdleJobs"])
        pool.query(daemons.Schedd)
        htcondor.Collector(5)
        """,
        **locals(),
    )


def old_ads():
    ad, x = Ad("[b = 1; c = b + 1; l = {1, b}]"), classad.Attribute("b")
    see(
        """
        ad["c"], ad["c"].eval(), int(ad["c"]), float(ad["c"]), bool(ad["c"] == 2), bool(Expr("no"))
        str(x + 1), ((x + 1) * 2).eval(ad), (5 - x).eval(ad), (x > 0).and_(x.is_(1)).eval(ad)
        classad.Function("strcat", "a", x).eval(ad), str(classad.Literal("a")), x.sameAs(Expr("b"))
        ad.externalRefs(Expr("c")), Expr("{5, 6}")[1], classad.parseOne("a = 1\\nb = a")["b"].eval()
        Expr("1 +")
        bool(Expr("error"))
        [sorted(kind.__name__ for kind in getattr(htcondor, n).__mro__) for n in errors]
        str(htcondor.JobEventType.SUBMIT), htcondor.JobEventType.values[5].name
        htcondor.JobEventLog("absent.log")
        """,
        **locals(),
        errors=[name for name in sorted(dir(htcondor)) if name.startswith("HTCondor")],
    )


def old_submitting():
    job, ads = Submit({**HELD, "arguments": b"$(Process) $(Item)", "+N": 1}), []
    with schedd.transaction() as transaction:
        c = job.queue(transaction, 2)
        job["+N"] = 2
        again = job.queue(transaction, 1, ads)
    with schedd.transaction() as transaction:
        result = job.queue_with_itemdata(transaction, 1, iter(["a", "b"]))
    text = "executable = /bin/echo\nhold = true\narguments = $(x)\nqueue "
    three, listed = Submit(f"{text} 3"), Submit(f"{text} 2 x in (a b)")

    def in_transaction(method, *arguments):
        with schedd.transaction() as transaction:
            result = method(transaction, *arguments)
        return queued(result if isinstance(result, int) else result.cluster(), "Args")

    try:
        with schedd.transaction() as transaction:
            dropped = job.queue(transaction)
            raise KeyError
    except KeyError:
        pass
    see(
        """
        again == c, queued(c, "ProcId", "Args", "N"), rows(ads, "ProcId", "N"), queued(dropped)
        queued(result.cluster(), "Args"), result.num_procs(), result.first_proc()
        str(Submit({"b": 1, "+A": 2})), job["+N"]
        str(Submit(f"{text} 3")), list(job.itemdata()), list(job.itemdata("in (a b)"))
        rows(job.jobs(2, iter(["a", "b"]), clusterid=7), "ClusterId", "ProcId", "Args", "N")
        next(schedd.xquery(f"ClusterId == {c} && ProcId == 2", ["N"]))["N"]
        rows(schedd.xquery(requirements=f"ClusterId == {c}", projection=["ProcId"]), "ProcId")
        int(schedd.edit(f"(ClusterId == {c})", "Killed", "True")), queued(c, "Killed")
        queued(schedd.submit(job, 2).cluster(), "Args")
        [queued(schedd.submit(one).cluster(), "Args") for one in (three, listed)]
        [in_transaction(one.queue) for one in (Submit(str(three)), Submit(str(listed)))]
        in_transaction(Submit(f"{text} 3").queue, 2)
        in_transaction(Submit(f"{text} x in (a b)").queue, 2)
        queued(schedd.submit(Submit(f"{text} x in (a b)"), 0).cluster(), "Args")
        queued(schedd.submit(Submit(f"{text} 3"), 0).cluster(), "Args")
        [in_transaction(one.queue_with_itemdata) for one in (three, listed)]
        [len(list(one.jobs())) for one in (three, listed)], list(listed.itemdata())
        schedd.submit(Submit({"arguments": "1"}))
        schedd.edit("false", "Killed", "True")
        act(Act.Remove, f"ClusterId == {c}"), len(until(lambda: finished(c, 3)))
        next(schedd.history(f"ClusterId == {c}", ["JobStatus"], 1))["JobStatus"]
        """,
        **locals(),
    )


schedd = htcondor.Schedd()
NEW = (enums, ads, descriptions, submitting, querying, running, spooling, events, collector)
for part in (old_ads, old_submitting) if IS_OLD else NEW:
    topic = part.__name__
    seen[topic] = {}
    part()
schedd.act(Act.Remove, "true")
print(json.dumps(seen))
