"""Telling an agent about its mail, from the hooks of the program that runs it."""
