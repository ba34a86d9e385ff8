"""Arms, blocks and trials. The only writer of samples."""
