"""These queries hold the state of the pull-request bot."""
