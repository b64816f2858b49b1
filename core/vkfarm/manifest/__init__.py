"""The manifest, `vkfarm.toml`, is read, validated and evaluated here."""
