"""Runs loops side by side, so that none outlives the others."""

import asyncio
from collections.abc import Coroutine


async def until_first_ends(*work: Coroutine[object, object, object]) -> None:
    """Runs all until one ends. Then it cancels the others, and raises what that one has raised."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
