"""The CNN's images from NumPy alone."""

import awkward as ak
import numpy as np


def images(jets):
    """Draw a flat list of jets, column-wise."""
    hardest = jets[ak.argmax(jets.pt, axis=1, keepdims=True)][:, 0]
    jet = np.repeat(np.arange(len(jets)), ak.num(jets))
    p = {name: ak.to_numpy(ak.flatten(jets[name])) for name in jets.fields}
    eta, phi = (p[x].astype(float) - np.asarray(hardest[x])[jet] for x in ("eta", "phi"))
    phi = np.where(abs(phi) > np.pi, (phi + np.pi) % (2 * np.pi) - np.pi, phi)
    row, column = (np.floor(x / 0.1).astype(int) + 15 for x in (eta, phi))
    inside = (row >= 0) & (row < 30) & (column >= 0) & (column < 30)
    energy, charged = np.hypot(p["pt"] * np.cosh(p["eta"]), p["mass"]), p["charge"] != 0
    pixels = np.empty((len(jets), 900, 3), np.float32)
    for layer, values in enumerate((energy, energy * charged, 1.0 * charged)):
        pixel = (jet * 900 + row * 30 + column)[inside]
        sums = np.bincount(pixel, values[inside], 900 * len(jets)).reshape(-1, 900)
        pixels[..., layer] = sums / np.maximum(sums.max(axis=1, keepdims=True), 1e-9)
    return pixels.reshape(-1, 30, 30, 3)
