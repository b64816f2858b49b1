"""The words of vkfarm as types; suites and plans; statistics; reports; the Postgres store."""
