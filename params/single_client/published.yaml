# The size of the article's reference times, with more blocks. For the serious test that it
# describes, set gigabytes to twice the server's memory.
gigabytes: 0.1
blocks: 20
