"""Pure rules over frozen records: no I/O and no framework."""
