"""What the operating system can tell: page cache, process counters, the machine."""
