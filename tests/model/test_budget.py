"""Back-pressure on large messages."""

import asyncio

from mailsvc.model.budgets import ByteBudget


async def turns():
    for _ in range(5):
        await asyncio.sleep(0)


async def test_work_is_admitted_in_turn_and_a_canceled_waiter_frees_its_place():
    budget, admitted = ByteBudget(10), []

    async def hold(size):
        async with budget.holding(size):
            admitted.append(size)
            await asyncio.Event().wait()

    tasks = {size: asyncio.create_task(hold(size)) for size in (6, 5, 1, 99)}
    await turns()
    assert admitted == [6]
    for canceled, expected in [(5, [6, 1]), (6, [6, 1]), (1, [6, 1, 99]), (99, [6, 1, 99])]:
        tasks[canceled].cancel()
        await turns()
        assert admitted == expected
