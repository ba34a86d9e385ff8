blocks: 20
seed: 1
precision: 0.0
budget_minutes: 13.5
share_data: false
versions: ['9.5', '9.6', '11', '18']
scale_factor: 0.1
queries: []
workers: [0, 2]
indexes: covering
configurations: [fixed, defaults]
defaults_from: 11.0
jit: [false]
uncached: true
headroom: true
full_grid: false
timeout_s: 60.0
shared_buffers_mb: 512
max_wal_gb: 4
seconds: 0.18
explained: 4
load_scale_factor: 0.04
load_blocks: 6
