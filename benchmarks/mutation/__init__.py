"""The mutation benchmark asks whether wrong kernels can pass, and whether right rewrites are called wrong."""
