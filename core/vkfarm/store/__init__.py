"""The Postgres store. Each module has the queries for one table; the caller owns the transaction."""
