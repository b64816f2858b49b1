"""Git repositories and the files of their revisions are read here."""
