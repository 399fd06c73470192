"""Models as graphs: the builder, the importers' common form, and the passes."""
