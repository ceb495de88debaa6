"""Spec and host facts to cells, commands and image recipes. Pure."""
