"""What runs on a host, in any Python from 3.10 on. It needs only the standard library."""
