"""Every kind of event file, as the same records in GeV."""
