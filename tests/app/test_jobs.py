"""Jobs and approvals, with two servers on one store."""

import asyncio
from datetime import timedelta
from types import NoneType

import pytest

from verdict.adapters.sql.jobs import forget_jobs
from verdict.app.jobs import Approvals, Jobs
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.ingest.records import ImportSummary, Skip
from verdict.domain.jobs import KEPT_FOR, LEASE, MAX_KEPT, PREVIEW_MINUTES, SERVER_STOPPED, Job
from verdict.domain.redaction import Redactor
from verdict.domain.values import utc_now
from verdict.entrypoints.services import open_store


@pytest.fixture
async def server(storage_url, monkeypatch):
    """Makes the jobs and approvals of one more server, whose clock may be `ahead`."""
    monkeypatch.setattr("verdict.app.jobs._RENEW_SECONDS", 0.02)
    started = []

    def start(ahead=timedelta()):
        store = open_store(storage_url)
        repository, clock = store.job_repository, lambda: utc_now() + ahead
        jobs = Jobs(repository, {"import": ImportSummary}, Redactor(), clock)
        started.append((jobs, store))
        return jobs, Approvals(repository, clock)

    yield start
    for jobs, store in started:
        await jobs.aclose()
        await store.close()


async def endless(show):
    show("halfway")
    await asyncio.Event().wait()


async def quick(show):
    return ImportSummary(stored=1)


async def ended(jobs, work, kind="import"):
    return await jobs.find("a", (await jobs.start("a", kind, "Import", work)).job_id, 60)


async def test_another_server_follows_and_cancels_a_job_of_its_own_tenant_only(server):
    (one, _), (two, _) = server(), server()
    job_id = (await one.start("a", "import", "Import", endless)).job_id
    while (await two.find("a", job_id, 0.02)).progress != "halfway":
        pass
    assert await two.find("b", job_id) is None and await two.recent("b") == []
    with pytest.raises(VerdictError, match="still running"):
        await two.start("a", "import", "Import", endless)
    other = (await one.start("b", "import", "Import", endless)).job_id
    await two.cancel("a", other)
    await two.cancel("a", job_id)
    assert (await two.find("a", job_id, 60)).status == "cancelled"
    assert (await two.find("b", other, 0.1)).status == "running"
    await one.aclose()
    stopped = await two.find("b", other)
    assert (stopped.status, stopped.error) == ("failed", SERVER_STOPPED)


async def test_a_job_whose_server_died_says_so_and_blocks_nothing(server, store):
    job = Job("import", "Import")
    await store.job_repository.add_job("a", job, None)
    assert (await server()[0].find("a", job.job_id)).status == "running"
    later, _ = server(ahead=LEASE * 2)
    dead = await later.find("a", job.job_id)
    assert (dead.status, dead.error, dead.finished_at) == ("failed", SERVER_STOPPED, job.started_at)
    assert (await ended(later, quick)).status == "done"


async def test_a_job_that_was_given_up_for_dead_stops(server):
    (slow, _), (later, _) = server(), server(ahead=timedelta(hours=1))
    stopped = asyncio.Event()

    async def work(show):
        try:
            await endless(show)
        finally:
            stopped.set()

    job = await slow.start("a", "import", "Import", work)
    await ended(later, quick)
    await stopped.wait()
    await slow.aclose()
    assert (await slow.find("a", job.job_id)).error == SERVER_STOPPED


async def test_results_and_failures_are_stored_redacted_and_faults_are_masked(server):
    (one, _), (two, _) = server(), server()

    async def quoting(show):
        show("reading jo@example.com")
        return ImportSummary(stored=2, problems=[Skip("row 1", "invalid", "jo@example.com is no time")])

    done = await two.find("a", (await ended(one, quoting)).job_id)
    assert done.result == ImportSummary(stored=2, problems=[Skip("row 1", "invalid", "<EMAIL> is no time")])
    assert done.progress == "reading <EMAIL>"
    assert (await ended(one, quoting, kind="keeps_no_result")).result is None
    errors = []
    for error in InputError("No folder of jo@example.com"), KeyError("internal"):

        async def fail(show, error=error):
            raise error

        errors.append((await ended(one, fail)).error)
    assert errors[0] == "No folder of <EMAIL>" and "internal" not in errors[1]


async def test_old_jobs_are_forgotten_but_never_a_running_one(server, store):
    jobs, approvals = server()
    first = await jobs.start("a", "long", "Long", endless)
    for _ in range(MAX_KEPT + 2):
        await ended(jobs, quick)
    assert len(await jobs.recent("a")) == MAX_KEPT and await jobs.find("a", first.job_id)
    assert await server(ahead=KEPT_FOR * 2)[0].recent("a") == []
    for tenant_id in "ab":
        await approvals.offer(tenant_id, "file", "calls")
    async with store.database.write("a") as tx:
        await forget_jobs(tx, "a", utc_now())
    assert [each.job_id for each in await jobs.recent("a")] == [first.job_id]
    assert await approvals.check("b", "file", "calls", None, NoneType)
    with pytest.raises(InputError):
        await approvals.check("a", "file", "calls", None, NoneType)


async def test_an_approval_gets_its_own_preview_and_only_while_it_is_fresh(server):
    (_, one), (_, two) = server(), server()
    large, small, larger = [await one.offer("a", "judge", "model", size, size) for size in (200, 2, 300)]
    found = [await two.check("a", "judge", "model", named, int) for named in (large, small, larger, None)]
    assert [each.limits for each in found] == [200, 2, 300, 2]
    for asked in (
        ("b", "judge", "model", large),
        ("a", "prune", "model", large),
        ("a", "judge", "other", None),
        ("a", "judge", "model", "\0"),
    ):
        with pytest.raises(InputError, match="Preview exactly this"):
            await two.check(*asked, int)
    with pytest.raises(InputError, match="changed after its preview"):
        await two.check("a", "judge", "other", large, int)
    with pytest.raises(InputError, match="Preview exactly this"):
        await server(ahead=timedelta(minutes=PREVIEW_MINUTES))[1].check("a", "judge", "model", large, int)


async def test_a_preview_starts_one_job_and_is_kept_if_none_starts(server):
    (one, approvals), (two, _) = server(), server()
    preview_id = await approvals.offer("a", "file", "calls")
    busy = await one.start("a", "busy", "Busy", endless)
    with pytest.raises(VerdictError, match="still running"):
        await two.start("a", "busy", "Busy", quick, preview_id)
    await one.cancel("a", busy.job_id)
    both = (jobs.start("a", kind, "Import", quick, preview_id) for jobs, kind in ((one, "x"), (two, "y")))
    outcomes = await asyncio.gather(*both, return_exceptions=True)
    assert sorted(type(each).__name__ for each in outcomes) == ["Job", "NotPreviewedError"]
