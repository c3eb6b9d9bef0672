"""One likelihood over blocks of rows, and one constrained Newton solver. It knows arrays only."""
