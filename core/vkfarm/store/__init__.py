"""The store holds all of vkfarm's SQL. Each function takes a connection, and its caller owns the transaction.

Runs, jobs and results are at the top. Each sub-package holds one further subject.
`schema.sql` shows what the files in `migrations/` add up to, and `make schema` rewrites it.
"""
