"""Each folder here runs one kind of job."""
