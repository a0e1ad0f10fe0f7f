"""Limits on diboson resonances, from one fit of signal and control regions."""
