"""Shader sources are compiled to SPIR-V modules here."""
