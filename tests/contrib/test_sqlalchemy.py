import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import ForeignKey, create_engine, delete, event, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, scoped_session, sessionmaker

from celery_txsched import InvalidSchedule, StoreUnavailable
from celery_txsched.contrib.sqlalchemy import _watched, cancel_on_delete, on_commit


class Base(DeclarativeBase):
    pass


class Team(Base):
    __tablename__ = "teams"
    id: Mapped[int] = mapped_column(primary_key=True)
    members: Mapped[list["Member"]] = relationship(cascade="all, delete-orphan")


class Member(Base):
    __tablename__ = "members"
    id: Mapped[int] = mapped_column(primary_key=True)
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"))
    kind: Mapped[str] = mapped_column()
    __mapper_args__ = {"polymorphic_on": kind, "polymorphic_identity": "member"}  # noqa: RUF012


class Owner(Member):
    __tablename__ = "owners"
    id: Mapped[int] = mapped_column(ForeignKey("members.id"), primary_key=True)
    __mapper_args__ = {"polymorphic_identity": "owner"}  # noqa: RUF012


@pytest.fixture
def session(schedules, monkeypatch):
    monkeypatch.setattr(_watched, "_watches", {})
    cancel_on_delete(schedules, Member)
    # Left to itself, sqlite3 begins too late for savepoints.
    engine = create_engine("sqlite://", connect_args={"isolation_level": None})
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session
    engine.dispose()


def saved(session, row):
    session.add(row)
    session.commit()
    return row


def test_changes_wait_for_the_commit_and_are_stored_once(schedules, session, job, active):
    schedules.once("old", job, after=1)
    on_commit(schedules, session).cancel("old")
    on_commit(schedules, session).recurring("new", job, every=60)
    session.add(Team())
    session.flush()
    assert active() == ["old"]
    session.commit()
    assert active() == ["new"]
    schedules.cancel("new")
    saved(session, Team())
    assert active() == []


@pytest.mark.parametrize("end", [Session.rollback, Session.close])
def test_a_transaction_that_does_not_commit_leaves_nothing_for_the_next(schedules, session, job, active, end):
    with session.begin_nested():
        on_commit(schedules, session).once("a", job, after=1)
    end(session)
    saved(session, Team())
    assert active() == []


def test_a_commit_that_fails_stores_nothing(schedules, session, job, active):
    session.expunge(saved(session, Team(id=1)))
    on_commit(schedules, session).once("a", job, after=1)
    with pytest.raises(IntegrityError):
        saved(session, Team(id=1))
    session.rollback()
    session.commit()
    assert active() == []


def test_savepoints_keep_or_drop_their_own_changes_in_order(schedules, session, job, active):
    later = on_commit(schedules, session)
    later.once("outer", job, after=1)
    later.once("cancelled inside", job, after=1)
    with session.begin_nested():
        later.cancel("cancelled inside")
        later.once("released", job, after=1)
    with suppress(KeyError), session.begin_nested():
        with session.begin_nested():
            later.cancel("outer")
        raise KeyError
    session.begin_nested()
    later.once("left open", job, after=1)
    assert active() == []
    session.commit()
    assert active() == ["left open", "outer", "released"]


def test_scoped_and_async_sessions_work(schedules, session, job, active):
    scoped = scoped_session(sessionmaker(session.bind))
    on_commit(schedules, scoped).once("scoped", job, after=1)
    scoped.commit()

    async def place():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session, session.begin():
            await session.execute(select(1))
            on_commit(schedules, session).once("async", job, after=1)
            assert active() == ["scoped"]
        await engine.dispose()

    asyncio.run(place())
    assert active() == ["async", "scoped"]


def test_bad_input_is_refused_at_the_call(schedules, session, job):
    later = on_commit(schedules, session)
    with pytest.raises(InvalidSchedule, match="at= and after="):
        later.once("a", job)
    with pytest.raises(InvalidSchedule, match="flush"):
        later.once("a", job, after=1, parents=[Member()])
    with pytest.raises(InvalidSchedule, match=r"cancel_on_delete\(schedules, Team\)"):
        later.once("a", job, after=1, parents=[saved(session, Team())])
    with pytest.raises(InvalidSchedule, match="session that will commit"):
        on_commit(schedules, sessionmaker())
    with pytest.raises(InvalidSchedule, match="mapped class"):
        cancel_on_delete(schedules, dict)


@pytest.mark.parametrize(
    "remove",
    [
        pytest.param(lambda session, team: session.delete(team.members[0]), id="instance"),
        pytest.param(lambda session, team: session.delete(team), id="cascade"),
        pytest.param(lambda session, team: team.members.clear(), id="orphan"),
    ],
)
@pytest.mark.parametrize("model", [Member, Owner])
def test_a_committed_deletion_cancels_in_every_tenant(schedules, session, job, active, model, remove):
    team = saved(session, Team(members=[row := model(id=7)]))
    for tenant in (None, "acme", "zeta"):
        schedules.tenant(tenant).once("a", job, after=1, parents=row)
    schedules.once("unrelated", job, after=1, parents=[saved(session, Member())])
    assert schedules.get("a").policy["parents"] == ("members:7",)
    remove(session, team)
    session.flush()
    assert len(active()) == 4
    session.commit()
    assert active() == ["unrelated"]


def test_a_deletion_that_is_rolled_back_or_made_in_bulk_cancels_nothing(schedules, session, job, active):
    row = saved(session, Member())
    schedules.once("a", job, after=1, parents=[row])
    with suppress(KeyError), session.begin_nested():
        session.delete(row)
        session.flush()
        raise KeyError
    session.execute(delete(Member))
    session.commit()
    assert active() == ["a"]


def test_an_outage_after_the_commit_is_told_and_the_session_goes_on(schedules, session, job, lose_redis, caplog):
    def sign_up(robust):
        with session.begin():
            session.add(Team())
            for name in "ab":
                on_commit(schedules, session, robust=robust).once(name, job, after=1)

    schedules.get("a")
    lose_redis()
    with pytest.raises(StoreUnavailable, match="committed, but placing schedule 'a' failed"):
        sign_up(robust=False)
    assert "'b' was skipped" in caplog.text
    sign_up(robust=True)
    assert "'b' failed" in caplog.text
    assert session.scalar(select(func.count(Team.id))) == 2


def test_a_change_made_by_an_after_commit_listener_is_stored(schedules, session, job, active):
    event.listen(session, "after_commit", lambda _: on_commit(schedules, session).once("late", job, after=1))
    saved(session, Team())
    assert active() == ["late"]
