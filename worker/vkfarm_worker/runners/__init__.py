"""Each folder here runs one kind of job, behind the interface in `base`. `registry` lists them."""
