"""`vkfarm tune --rule` learns a few configurations, and a decision among them, from many cases."""
