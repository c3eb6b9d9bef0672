"""From ``response | strata ~ shift | scale`` and a data frame to arrays, in a way that replays on new data."""
