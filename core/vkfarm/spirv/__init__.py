"""A SPIR-V module is read here: its interface, its specialisation and the capabilities that it needs."""
