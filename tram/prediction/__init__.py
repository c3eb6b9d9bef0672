"""The conditional distribution of the response, and what is read off it."""
