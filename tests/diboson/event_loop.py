"""The diboson selection, one event at a time, with FastJet and without the package's code."""

import csv
import itertools
import math
from collections import Counter

import fastjet
import numpy as np
import uproot
from samples import FLOW, ROOT

with (ROOT / "processors/diboson/atlas_vv_wz_tagger_cuts.csv").open() as file:
    TAGGER = list(csv.DictReader(line for line in file if line[0] != "#"))
RATES = {5: 0.85, 4: 1 / 3, 0: 1 / 34}
MASS = {"W": 80.38, "Z": 91.19}
SCALE = 1.05


def vector(pt, eta, phi, mass=0.0):
    pz = pt * math.sinh(eta)
    energy = math.sqrt(pt**2 + pz**2 + mass**2)
    return fastjet.PseudoJet(pt * math.cos(phi), pt * math.sin(phi), pz, energy)


def scaled(p, factor):
    return fastjet.PseudoJet(*(factor * x for x in (p.px(), p.py(), p.pz(), p.E())))


def dphi(a, b):
    return abs(a.delta_phi_to(b))


def dr(a, b):
    return math.hypot(a.eta() - b.eta(), dphi(a, b))


def d2(parts):
    pt = np.array([p.pt() for p in parts])
    angle = np.array([[a.delta_R(b) for b in parts] for a in parts])
    pairs = np.einsum("i,j,ij", pt, pt, angle) / 2
    triples = np.einsum("i,j,k,ij,jk,ki", pt, pt, pt, angle, angle, angle, optimize=True) / 6
    return triples * pt.sum() ** 3 / pairs**3


def sequence(parts, algorithm, radius):
    return fastjet.ClusterSequence(list(parts), fastjet.JetDefinition(algorithm, radius))


def leptonic(event):
    """Return the channel, the boson, the leptons and the missing momentum, or None."""
    missing = vector(event["MissingET.MET"][0], 0, event["MissingET.Phi"][0])
    found = [
        (name, vector(*values))
        for name in ("Electron", "Muon")
        for values in zip(*(event[f"{name}.{leaf}"] for leaf in ("PT", "Eta", "Phi")), strict=True)
    ]
    leptons = [p for _, p in found]
    for name, p in found:
        eta = abs(p.eta())
        if p.pt() < 30 or (eta > 2.5 if name == "Muon" else eta > 2.47 or 1.37 < eta < 1.52):
            return None
    if not found:
        return (0, missing, leptons, missing) if missing.pt() > 250 else None
    if len(found) == 1:
        (p,) = leptons
        k = MASS["W"] ** 2 / 2 + p.px() * missing.px() + p.py() * missing.py()
        roots = np.roots([p.pt() ** 2, -2 * k * p.pz(), (p.E() * missing.pt()) ** 2 - k**2])
        pz = min(roots.real, key=abs)
        w = p + fastjet.PseudoJet(missing.px(), missing.py(), pz, math.hypot(missing.pt(), pz))
        return (1, w, leptons, missing) if missing.pt() > 60 and w.pt() > 75 else None
    z = leptons[0] + leptons[1]
    low, high = (
        (85.63 - 0.0117 * z.pt(), 94 + 0.0185 * z.pt()) if found[0][0] == "Muon" else (83, 99)
    )
    if len(found) == 2 and found[0][0] == found[1][0] and low < z.m() < high:
        return 2, z, leptons, missing
    return None


def jets_of(event, leptons):
    """Return the small jets, and the hardest large jet with its particles."""
    parts = []
    for name, pt in FLOW.items():
        masses = event.get(f"{name}.Mass", 0 * event[f"{name}.Eta"])
        columns = (event[f"{name}.{column}"] for column in (pt, "Eta", "Phi"))
        parts += map(vector, *columns, masses, strict=True)
    narrow, wide = (sequence(parts, fastjet.antikt_algorithm, r) for r in (0.4, 1.0))
    small = [scaled(j, SCALE) for j in fastjet.sorted_by_pt(narrow.inclusive_jets(30 / SCALE))]
    small = [j for j in small if abs(j.eta()) < 4.5 and all(dr(j, p) > 0.4 for p in leptons)]
    large = []
    for jet in wide.inclusive_jets(150):
        subjets = sequence(jet.constituents(), fastjet.kt_algorithm, 0.2)
        own = [
            scaled(p, 1) for s in subjets.inclusive_jets(0.05 * jet.pt()) for p in s.constituents()
        ]
        trimmed = scaled(sum(own[1:], own[0]), SCALE)
        if trimmed.pt() > 200 and abs(trimmed.eta()) < 2 and trimmed.m() > 50:
            large += [(trimmed, own)] * all(dr(trimmed, p) > 1 for p in leptons)
    return small, max(large, key=lambda pair: pair[0].pt(), default=(None, None))


def older_cuts(jets):
    pairs = [(a, b) for a, b in itertools.combinations(jets, 2) if a.eta() * b.eta() < 0]
    mass, gap = max((((a + b).m(), abs(a.eta() - b.eta())) for a, b in pairs), default=(0, 0))
    return mass > 770 and gap > 4.7


def merged_candidate(event, found, small, large, own, boson):
    channel, other, _, missing = found
    if large is None or (channel == 1 and (missing.pt() < 100 or other.pt() < 200)):
        return None
    mass = (large + other).m()
    if channel == 0:
        pt, phi = event["EFlowTrack.PT"], event["EFlowTrack.Phi"]
        tracks = fastjet.PseudoJet(-float(pt @ np.cos(phi)), -float(pt @ np.sin(phi)), 0, 1e4)
        if (
            tracks.pt() < 50
            or dphi(tracks, missing) > 1
            or any(dphi(j, missing) < 0.4 for j in small)
        ):
            return None
        mass = math.sqrt((large.mt() + missing.pt()) ** 2 - (large + missing).pt() ** 2)
    ceiling, low, high = (
        np.interp(large.pt(), *([float(row[key]) for row in TAGGER] for key in ("pt_gev", column)))
        for column in (f"{boson}_D2_max", f"{boson}_mass_lo_gev", f"{boson}_mass_hi_gev")
    )
    outside = [i for i, jet in enumerate(small) if dr(jet, large) > 1]
    inside = low < large.m() < high
    return {
        "purity": "hp" if d2(own) < ceiling else "lp",
        "kinds": {"sr": mass, "topcr": mass} if inside else {"vcr": mass},
        "balance": min(large.pt(), other.pt()) / mass if channel else 1,
        "others": outside,
    }


def resolved_candidate(found, small, boson):
    channel, other, leptons, missing = found
    pair = [i for i, jet in enumerate(small) if abs(jet.eta()) < 2.5][:2]
    if channel == 0 or len(pair) < 2:
        return None
    a, b = (small[i] for i in pair)
    dijet = a + b
    if a.pt() < 60 or not 50 < dijet.m() < 150:
        return None
    if channel == 1 and not (
        b.pt() > 45
        and min(dphi(j, p) for j in (a, b) for p in (leptons[0], missing)) > 1
        and max(dphi(a, b), dphi(leptons[0], missing)) < 1.5
    ):
        return None
    mass, constrained = ((scaled(dijet, f) + other).m() for f in (1, MASS[boson] / dijet.m()))
    low, high = (68, 98) if boson == "W" else (78, 105)
    kinds = {"topcr": constrained} | ({"sr": constrained} if low < dijet.m() < high else {})
    return {
        "purity": "resolved",
        "kinds": kinds | ({} if 68 < dijet.m() < 105 else {"vcr": mass}),
        "balance": min(dijet.pt(), other.pt()) / mass,
        "others": [i for i in range(len(small)) if i not in pair],
        "pair": pair,
    }


def region_of(channel, boson, candidates, tags, double):
    """Go down ATLAS's list: VBF signal regions, VBF control regions, then the same for ggF."""
    for vbf, signal, candidate in itertools.product((True, False), (True, False), candidates):
        resolved = candidate["purity"] == "resolved"
        least = 0.25 if vbf and not (resolved and channel == 2) else 0.35
        if candidate["vbf"] != vbf or candidate["balance"] < least:
            continue
        top = channel == 1 and any(tags[i] for i in candidate["others"])
        kind = "topcr" if top else "sr" if signal else "vcr"
        if kind in candidate["kinds"] and signal == (kind == "sr") and (signal or channel):
            label = kind.replace("vcr", "wcr" if channel == 1 else "zcr")
            name = f"{channel}lep_{'vbf' if vbf else 'ggf'}_{label}_{candidate['purity']}"
            if signal and boson == "Z" and not vbf:
                both = all(tags[i] for i in candidate["pair"]) if resolved else double
                name += "_tagged" if both else "_untagged"
            return name, candidate["kinds"][kind]
    return None


def tag_rates(event, small, own):
    """Return the rate of each small jet, and last that of both prongs of the large one."""
    columns = (event[f"Particle.{leaf}"] for leaf in ("PID", "PT", "Eta", "Phi"))
    quarks = [
        (abs(pid), vector(*p))
        for pid, *p in zip(*columns, strict=True)
        if abs(pid) in (4, 5) and p[0] > 1
    ]
    seen = [(flavour, q) for flavour, q in quarks if q.pt() > 1 and abs(q.eta()) <= 2.5]
    flavours = (max((f for f, q in seen if dr(q, jet) <= 0.5), default=0) for jet in small)
    rates = [RATES[f] * (abs(jet.eta()) < 2.5) for f, jet in zip(flavours, small, strict=True)]
    if own is None:
        return [*rates, 0]
    prongs = sequence(own, fastjet.kt_algorithm, 1000)
    a, b = prongs.exclusive_jets(2)
    hard = [(flavour, q) for flavour, q in quarks if q.pt() > 10]
    first, second = (
        max((f for f, q in hard if dr(q, near) < min(0.3, dr(q, far))), default=0)
        for near, far in ((a, b), (b, a))
    )
    return [*rates, RATES[first] * RATES[second]]


def select(path, selection, is_vbf=older_cuts):
    """Return the sum of weights for each region and mass."""
    names = ["Event.*", "EFlow*.*", "Electron.*", "Muon.*", "MissingET.*", "Particle.*"]
    with uproot.open(path) as file:
        branches = file["Delphes"].arrays(filter_name=names, library="np")
    sums = Counter()
    for row in zip(*branches.values(), strict=True):
        event = {name: values.astype(float) for name, values in zip(branches, row, strict=True)}
        if not (found := leptonic(event)):
            continue
        channel = found[0]
        boson = {"VV": "ZWZ", "WZ": "WZW"}[selection][channel]
        small, (large, own) = jets_of(event, found[2])
        merged = merged_candidate(event, found, small, large, own, boson)
        candidates = list(filter(None, [merged, resolved_candidate(found, small, boson)]))
        for candidate in candidates:
            candidate["vbf"] = is_vbf([small[i] for i in candidate["others"]])
        rates = tag_rates(event, small, own) if candidates else []
        for tags in itertools.product(*([False, True][: 1 + (rate > 0)] for rate in rates)):
            if rates and (where := region_of(channel, boson, candidates, tags, tags[-1])):
                chance = math.prod(r if tag else 1 - r for r, tag in zip(rates, tags, strict=True))
                sums[where] += event["Event.Weight"][0] * chance
    return sums
