"""The engine: values in, a decision or a named refusal out. No I/O."""
