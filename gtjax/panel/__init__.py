"""A table becomes a checked panel of integer codes and scores."""
