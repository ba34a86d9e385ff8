blocks: 14
seed: 1
precision: 0.0
budget_minutes: 7.5
share_data: false
versions: ['12', '18']
scale: 450
vacuum_scale: 6
partition_scale: 150
partitions: 8
sampled_share: 0.056
cost_delay_ms: 2
concurrency: 10
io_method: sync
full_grid: false
logs: []
