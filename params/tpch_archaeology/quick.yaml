# About a quarter of an hour: every claim that these releases allow, at a tenth of the article's size.
versions: ["9.5", "9.6", "11", "18"]
scale_factor: 0.1
workers: [0, 2]
configurations: [fixed, defaults]
seconds: 0.06
explained: 4
load_scale_factor: 0.05
load_blocks: 6
blocks: 20
budget_minutes: 13.5
