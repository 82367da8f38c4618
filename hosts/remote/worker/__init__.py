"""The processes that hold a subject, and the template that they are forked from."""
