"""An operator manages a farm's runs, devices, workers and data with these commands."""
