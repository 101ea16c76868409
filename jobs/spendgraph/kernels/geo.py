"""Distances on the globe."""

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.0088


def distance_km(lat1: ArrayLike, lon1: ArrayLike, lat2: ArrayLike, lon2: ArrayLike) -> np.ndarray:
    """Great-circle distance between points in degrees. NaN where either is unknown."""
    phi1, lambda1, phi2, lambda2 = (np.radians(degrees) for degrees in (lat1, lon1, lat2, lon2))
    haversine = (
        np.sin((phi2 - phi1) / 2) ** 2
        + np.cos(phi1) * np.cos(phi2) * np.sin((lambda2 - lambda1) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def unit_vectors(latitude: ArrayLike, longitude: ArrayLike) -> np.ndarray:
    """Points in degrees as rows of x, y and z on a sphere of radius 1."""
    phi, lam = np.radians(latitude), np.radians(longitude)
    return np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])
