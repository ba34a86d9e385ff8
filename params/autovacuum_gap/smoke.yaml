# Seconds: shows that the study runs. Too small and too short to trust.
versions: ["18"]
scale: 5
vacuum_scale: 1
partition_scale: 2
partitions: 2
blocks: 1
