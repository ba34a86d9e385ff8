# About a minute.
rows: 3000000
blocks: 20
