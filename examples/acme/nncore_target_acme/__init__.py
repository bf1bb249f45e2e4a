"""The made-up chips of the plugin guide, docs/plugins.md."""
