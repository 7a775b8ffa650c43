"""Telling plant from backdrop: in one picture, or in all of them together."""
