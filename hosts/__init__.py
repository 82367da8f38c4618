"""Where it runs: the agent and its workers, hosts, environments and backends."""
