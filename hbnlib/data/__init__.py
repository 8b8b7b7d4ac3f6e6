"""The schema, type inference, encoding and discretization of tables."""
