"""The means by which a fault is done on a host: relays, locks, clocks and disks."""
