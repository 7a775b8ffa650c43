"""From a labelled cloud to a table of traits, and comparing two such tables."""
