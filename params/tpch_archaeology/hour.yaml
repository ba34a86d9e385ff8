# About an hour, and 13 GB: which release changed which cached query, at the article's smaller size.
# A block takes five minutes, so the loads, workers, cold runs and DuckDB are left to `quick`.
versions: ["9.5", "9.6", "11", "18"]
scale_factor: 1
indexes: base
workers: [0]
configurations: [fixed]
uncached: false
headroom: false
timeout_s: 300
shared_buffers_mb: 2048
load_blocks: 0
blocks: 12
budget_minutes: 50
