"""A pruned co-customer graph, and candidates retrieved from it.

Visits are compressed rows: customer c knows merchants[starts[c]:starts[c + 1]].
Lists have a fixed width, come best first with ties by merchant, and are padded with -1.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def _keep_best(touched: np.ndarray, totals: np.ndarray, best: np.ndarray) -> int:
    """Fills best with the touched merchants of highest positive total, and says how many."""
    # Positive floats order as their bits do, so one integer holds a total and its tie-break.
    bits, keys, size = totals.view(np.int32), np.zeros(len(best), np.int64), 0
    for merchant in touched:
        key = (np.int64(bits[merchant]) << 32) - merchant
        if key > keys[-1]:
            place = min(size, len(best) - 1)
            size = place + 1
            while place > 0 and key > keys[place - 1]:
                keys[place] = keys[place - 1]
                place -= 1
            keys[place] = key
    for place in range(size):
        best[place] = -keys[place] & 0xFFFFFFFF
    return size


@njit(cache=True, nogil=True)
def strongest_links(
    starts: np.ndarray,
    merchants: np.ndarray,
    weights: np.ndarray,
    first_ages: np.ndarray,
    by_merchant: np.ndarray,
    merchant_starts: np.ndarray,
    customers: np.ndarray,
    appeal: np.ndarray,
    together_days: float,
    neighbours: np.ndarray,
    links: np.ndarray,
) -> None:
    """Fills each merchant's neighbours, and two strengths for each link i -> j.

    links[i, :, 0] sums the weight of the visit to j over the customers of both.
    links[i, :, 1] divides each term by 1 + (days between finding i and j) / together_days.
    The neighbours kept are those of highest first strength x appeal[j].
    by_merchant lists the visits merchant by merchant, cut at merchant_starts.
    """
    sums = np.zeros((len(appeal), 2), np.float32)
    totals = np.zeros(len(appeal), np.float32)
    touched = np.zeros(len(appeal) + 1, np.int32)
    for source in range(len(appeal)):
        count = 0
        for visit in by_merchant[merchant_starts[source] : merchant_starts[source + 1]]:
            for other in range(starts[customers[visit]], starts[customers[visit] + 1]):
                target = merchants[other]
                touched[count] = target
                count += sums[target, 0] == 0
                gap = abs(first_ages[other] - first_ages[visit])
                sums[target, 0] += weights[other]
                sums[target, 1] += weights[other] * together_days / (together_days + gap)
        for target in touched[:count]:
            totals[target] = sums[target, 0] * appeal[target]
        totals[source] = 0
        for place in range(_keep_best(touched[:count], totals, neighbours[source])):
            links[source, place, 0] = sums[neighbours[source, place], 0]
            links[source, place, 1] = sums[neighbours[source, place], 1]
        for target in touched[:count]:
            sums[target, 0] = sums[target, 1] = 0


@njit(cache=True, nogil=True)
def retrieve(
    starts: np.ndarray,
    merchants: np.ndarray,
    habit: np.ndarray,
    fresh: np.ndarray,
    neighbours: np.ndarray,
    links: np.ndarray,
    candidates: np.ndarray,
    because: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Fills each customer's candidates: the unknown merchants j of highest sum of link(i, j).

    evidence[c] has six rows, each a sum over the known merchants i: the link; the link weighted
    by habit; by fresh; its square root; its square; and the second strength weighted by habit.
    because is the i with the strongest link.
    """
    totals = np.zeros(len(neighbours), np.float32)
    touched = np.zeros(len(neighbours) + 1, np.int32)
    places = np.full(len(neighbours) + 1, -1, np.int32)  # padding reads the last
    useful = np.zeros(neighbours.shape[1], np.int32)
    strongest = np.zeros(candidates.shape[1], np.float32)
    for customer in range(len(candidates)):
        known = merchants[starts[customer] : starts[customer + 1]]
        count = 0
        for source in known:
            for link in range(neighbours.shape[1]):
                target = neighbours[source, link]
                if target < 0:
                    break
                touched[count] = target
                count += totals[target] == 0
                totals[target] += links[source, link, 0]
        for source in known:
            totals[source] = 0
        size = _keep_best(touched[:count], totals, candidates[customer])
        for target in touched[:count]:
            totals[target] = 0

        for place in range(size):
            places[candidates[customer, place]] = place
            strongest[place] = 0
        for visit in range(starts[customer], starts[customer + 1]):
            source = merchants[visit]
            count = 0
            for link in range(neighbours.shape[1]):
                useful[count] = link
                count += places[neighbours[source, link]] >= 0
            for link in useful[:count]:
                place = places[neighbours[source, link]]
                strength = links[source, link, 0]
                evidence[customer, 0, place] += strength
                evidence[customer, 1, place] += strength * habit[visit]
                evidence[customer, 2, place] += strength * fresh[visit]
                evidence[customer, 3, place] += np.sqrt(strength)
                evidence[customer, 4, place] += strength * strength
                evidence[customer, 5, place] += links[source, link, 1] * habit[visit]
                if strength > strongest[place]:
                    strongest[place], because[customer, place] = strength, source
        for place in range(size):
            places[candidates[customer, place]] = -1


@njit(cache=True, nogil=True, error_model="numpy")
def resemblance(
    starts: np.ndarray,
    merchants: np.ndarray,
    shares: np.ndarray,
    candidates: np.ndarray,
    traits: np.ndarray,
    radii_km: tuple[float, float],
    alike: np.ndarray,
) -> None:
    """Fills alike[c] with the share of c's visits in each candidate's category, and near it.

    A row of traits is x, y and z in km and a category, NaN where unknown. Nearness has one row
    per radius r, where a visit at distance d counts 1 / (1 + (d / r)^2)^2.
    """
    offered = np.zeros((4, candidates.shape[1]), np.float32)
    near, far = np.float32(radii_km[0] ** 2), np.float32(radii_km[1] ** 2)
    zero = np.float32(0)
    for customer in range(len(candidates)):
        for place in range(candidates.shape[1]):
            for trait in range(4):
                offered[trait, place] = traits[candidates[customer, place], trait]
        for visit in range(starts[customer], starts[customer + 1]):
            own, share = traits[merchants[visit]], shares[visit]
            x, y, z, category = own[0], own[1], own[2], own[3]
            for place in range(candidates.shape[1]):
                dx, dy, dz = offered[0, place] - x, offered[1, place] - y, offered[2, place] - z
                squared = dx * dx + dy * dy + dz * dz
                close, around = near / (near + squared), far / (far + squared)
                alike[customer, 0, place] += share if offered[3, place] == category else zero
                alike[customer, 1, place] += share * close * close if squared >= 0 else zero
                alike[customer, 2, place] += share * around * around if squared >= 0 else zero


@njit(cache=True, nogil=True)
def first_unknown(
    starts: np.ndarray,
    merchants: np.ndarray,
    rows: np.ndarray,
    lists: np.ndarray,
    rest: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fills the gaps in chosen[c] with unknown merchants from lists[rows[c]], then from rest.

    rest holds every merchant code that may be chosen, and lists only such codes.
    """
    size = 1
    for codes in (merchants, rest):
        for merchant in codes:
            size = max(size, merchant + 1)
    taken_by = np.full(size, -1, np.int32)
    for customer in range(len(chosen)):
        for merchant in merchants[starts[customer] : starts[customer + 1]]:
            taken_by[merchant] = customer
        filled = 0
        while filled < chosen.shape[1] and chosen[customer, filled] >= 0:
            taken_by[chosen[customer, filled]] = customer
            filled += 1
        for offered in (lists[rows[customer]], rest):
            for merchant in offered:
                if filled == chosen.shape[1] or merchant < 0:
                    break
                if taken_by[merchant] != customer:
                    chosen[customer, filled], taken_by[merchant] = merchant, customer
                    filled += 1


@njit(cache=True, nogil=True)
def look_up(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """matrix[rows[c], asked[c, p]] of a sorted CSR matrix, by bisection: SciPy scans the row."""
    found = np.zeros(asked.shape)
    for customer in range(len(asked)):
        start, end = starts[rows[customer]], starts[rows[customer] + 1]
        for place in range(asked.shape[1] if end > start else 0):
            entry, left = start, end - start
            while left > 1:
                half = left >> 1
                entry += half * (columns[entry + half] <= asked[customer, place])
                left -= half
            if columns[entry] == asked[customer, place]:
                found[customer, place] = values[entry]
    return found
