"""Programs that show the engine at work. Run each with `python -m examples.NAME`."""
