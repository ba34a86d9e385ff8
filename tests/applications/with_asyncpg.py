"""The same shop on asyncpg, which prepares every statement, with two clients at once."""

import asyncio
import sys

import asyncpg

VISITS = 8


async def serve(pool, tenant, visit):
    async with pool.acquire() as session:
        await session.execute("SET search_path = shop")
        async with session.transaction():
            await session.execute("SELECT set_config('app.tenant', $1, true)", str(tenant))
            insert = "INSERT INTO customer (tenant, email) VALUES ($1, $2) RETURNING id"
            customer = await session.fetchval(insert, tenant, f"marked-new-{tenant}-{visit}")
            await session.executemany(
                "INSERT INTO purchase (tenant, customer_id, amount) VALUES ($1, $2, $3)",
                [(tenant, customer, amount) for amount in range(1 + tenant % 3)],
            )
            async for _ in session.cursor("SELECT id FROM purchase WHERE amount > $1", 50):
                pass
        await session.fetch("SELECT email FROM customer WHERE id = ANY($1)", [tenant, 2 * tenant])
        await session.fetch("SELECT email FROM customer WHERE tenant = $1 LIMIT 5", tenant)


async def main():
    address = {"host": sys.argv[1], "user": "app", "database": "shop"}
    async with asyncpg.create_pool(**address, min_size=2, max_size=2) as pool:
        for visit in range(VISITS):
            await asyncio.gather(*(serve(pool, tenant, visit) for tenant in range(1, 41)))


asyncio.run(main())
