"""Data loading: `batches`, `read_ahead`, and the reads of several arrays that they make together."""
