blocks: 20
seed: 1
precision: 0.0
budget_minutes: 50.0
share_data: false
versions: ['12', '14', '18']
scale: 1000
vacuum_scale: 30
partition_scale: 500
partitions: 8
sampled_share: 0.056
cost_delay_ms: 2
concurrency: 10
io_method: sync
full_grid: false
logs: []
