"""The search for diboson resonances with semileptonic decays: arXiv:2004.14636."""
