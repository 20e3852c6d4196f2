import asyncio

import pytest

from verdict.app.approvals import Approvals
from verdict.app.jobs import MAX_KEPT, Jobs
from verdict.domain.errors import InputError, VerdictError


async def endless(show):
    show("halfway")
    await asyncio.Event().wait()


async def test_a_running_job_is_its_tenants_alone_and_can_be_cancelled():
    jobs = Jobs()
    job = jobs.start("a", "import", "Import", endless)
    await jobs.wait(job, 0.01)
    assert (job.status, job.progress) == ("running", "halfway")
    assert jobs.find("a", job.job_id) is job and jobs.find("b", job.job_id) is None
    with pytest.raises(VerdictError, match="still running"):
        jobs.start("a", "import", "Import", endless)
    other = jobs.start("b", "import", "Import", endless)
    jobs.cancel(job)
    await jobs.wait(job, 30)
    assert (job.status, other.status) == ("cancelled", "running")
    await jobs.aclose()
    assert other.status == "cancelled"


async def test_only_a_failure_written_for_the_user_is_shown():
    jobs, errors = Jobs(), []
    for error in InputError("No such folder"), KeyError("internal"):

        async def fail(show, error=error):
            raise error

        await jobs.wait(job := jobs.start("a", "import", "Import", fail), 30)
        errors.append((job.status, job.error))
    assert errors[0] == ("failed", "No such folder")
    assert errors[1][0] == "failed" and "internal" not in errors[1][1]


async def test_old_jobs_are_forgotten_but_never_a_running_one():
    jobs = Jobs()
    first = jobs.start("a", "import", "Import", endless)
    for _ in range(MAX_KEPT + 5):
        await jobs.wait(jobs.start("a", "quick", "Quick", lambda show: asyncio.sleep(0)), 30)
    assert len(jobs.recent("a")) == MAX_KEPT and jobs.find("a", first.job_id)
    await jobs.aclose()


async def test_a_preview_approves_its_subject_once_and_only_while_fresh():
    approvals = Approvals(fresh_seconds=0.01)
    approvals.offer("a", "file", "/calls", held="content")
    for asked in ("b", "file", "/calls"), ("a", "prune", "/calls"), ("a", "file", "/other"):
        with pytest.raises(InputError, match="Preview exactly this"):
            approvals.approve(*asked)
    assert approvals.approve("a", "file", "/calls") == "content"
    with pytest.raises(InputError):
        approvals.approve("a", "file", "/calls")
    approvals.offer("a", "file", "/calls")
    await asyncio.sleep(0.05)
    with pytest.raises(InputError):
        approvals.approve("a", "file", "/calls")
