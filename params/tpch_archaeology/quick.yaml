# About a quarter of an hour: every claim that these releases allow, at a tenth of the article's size.
versions: ["9.5", "9.6", "11", "18"]
scale_factor: 0.1
workers: [0, 2]
configurations: [fixed, defaults]
defaults_from: 11
seconds: 0.18
explained: 4
load_scale_factor: 0.04
load_blocks: 6
build_blocks: 6
blocks: 20
budget_minutes: 13.5
