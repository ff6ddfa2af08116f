"""Plans: steps that refer to each other's results, checked whole and then run as ordinary calls."""
