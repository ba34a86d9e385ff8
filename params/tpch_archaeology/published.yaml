# Days: every release on offer, with the article's size and configuration. It also has
# scale factor 10. Add your own builds of 8.0 to 9.4 to the versions.
versions: ["9.5", "9.6", "10", "11", "12", "13", "14", "15", "16", "17", "18"]
scale_factor: 1
workers: [0, 4]
configurations: [fixed, defaults]
jit: [false, true]
full_grid: true
timeout_s: 900
shared_buffers_mb: 2048
max_wal_gb: 128
load_blocks: 6
blocks: 6
