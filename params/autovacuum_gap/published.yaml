# A day, and 220 GB a release: the published 26.8 million pages, of which 1.5 million are sampled.
versions: ["12", "14", "18"]
scale: 16350
vacuum_scale: 100
partition_scale: 1000
full_grid: true
blocks: 6
