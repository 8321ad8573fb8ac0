"""Arithmetic on all the draws of one place at a time, which stay in the processor's nearest cache.

A program is a list of instructions over registers, each of which holds one value per draw. Every loop over draws is
plain enough to vectorise. Nothing that a place's result depends on is carried over from the place before.
"""

import math

import numpy as np

from geoocc.inference.compiled import kernel, subroutine

SUM, SIGMOID, NEGATE, CARRY, EQUILIBRIUM, DIFFERENCE, LOGIT, CORNER, SCATTER = range(9)
"""CORNER and SCATTER give a field the variance that interpolation lost, as `restoring` describes."""
SUMMARISE, MEAN, SPREAD, SHARE_NEGATIVE, ACCUMULATE = range(9, 14)
"""From SUMMARISE on, an instruction's target is an output, not a register. SUMMARISE is both MEAN and SPREAD."""

_KEY_LIMIT = 2**30
_KEYS_TO_WALK = 3  # A search that misses by fewer keys than this goes key by key, since a jump would miss as well.
_f = np.float32


@kernel
def run(
    program: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    means: np.ndarray,
    nodes: np.ndarray,
    blend: np.ndarray,
    registers: np.ndarray,
    known: np.ndarray,
    keys: np.ndarray,
    hints: np.ndarray,
    picked: np.ndarray,
    summaries: np.ndarray,
    group: np.ndarray,
    area: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Run the program at each place.

    Parameters
    ----------
    program
        Rows of operation, target, three registers, the range of rows of `index` and `weight` that a SUM adds, and a
        corner of the place's triangle. For CORNER and SCATTER, the range is the three corners of one field.
    index, weight
        A column per place. A NaN weight leaves untouched every output that depends on it.
    means, nodes
        For each row of `table` that belongs to a field, its mean and its node.
    blend
        Corners by places: a corner's weight as a share of its own and the earlier corners'. An output's first corner
        sets it, and each later one moves it this share of the way to its own value.
    registers, known, keys, hints, picked
        Scratch. Register 0 stands for no input, and the last is spare.
    summaries
        Outputs by five statistics by places.
    group, area, totals
        ACCUMULATE adds area times each draw, and then the area itself, to `totals[group, output]`. It also gives
        the place's mean in `summaries`.
    """
    draws = table.shape[1]
    for place in range(index.shape[1]):
        for line in range(len(program)):
            operation, to = program[line, 0], program[line, 1]
            a, b, c = program[line, 2], program[line, 3], program[line, 4]
            first, corner = np.intp(program[line, 5]), np.intp(program[line, 7])
            share = blend[corner, place]
            sound = known[a] and known[b] and known[c]
            count = np.intp(0)
            for row in range(program[line, 5], program[line, 6]):
                picked[count] = row
                count += weight[row, place] != 0
                sound &= abs(weight[row, place]) < 1e18
            if operation < SUMMARISE:
                known[to] = sound
            if not sound:
                continue
            if operation == SUM:
                _weighted_sum(table, index, weight, place, picked, count, registers, np.intp(a), np.intp(to))
            elif operation == SIGMOID:
                _sigmoid(registers, a, to)
            elif operation == NEGATE:
                for draw in range(draws):
                    registers[to, draw] = -registers[a, draw]
            elif operation == CARRY:
                for draw in range(draws):
                    gain = registers[b, draw]
                    registers[to, draw] = gain + registers[a, draw] * (_f(1) - registers[c, draw] - gain)
            elif operation == EQUILIBRIUM:
                for draw in range(draws):
                    registers[to, draw] = registers[a, draw] / (registers[a, draw] + registers[b, draw])
            elif operation == DIFFERENCE:
                for draw in range(draws):
                    registers[to, draw] = registers[a, draw] - registers[b, draw]
            elif operation == LOGIT:
                for draw in range(draws):
                    registers[to, draw] = _logit(registers[a, draw])
            elif operation == CORNER:
                _move_to_corner(table, index, weight, means, first, place, corner, registers, a, to)
            elif operation == SCATTER:
                _scatter(table, index, weight, means, nodes, first, place, registers, a, to)
            elif operation == MEAN:
                summaries[to, 0, place] = registers[a, 0] + _moments(registers, a)[0]
            elif operation in (SUMMARISE, SPREAD):
                mean = _summarise(registers, a, b, keys, hints, summaries, to, place, corner, share)
                if operation == SUMMARISE:
                    summaries[to, 0, place] = mean
            elif operation == SHARE_NEGATIVE:
                below = np.int32(0)
                for draw in range(draws):
                    below = np.int32(below + (registers[a, draw] < 0))
                summaries[to, 0, place] = _blended(summaries[to, 0, place], _f(below / draws), share)
            else:
                zone, size = group[place], area[place]
                total = _f(0)
                for draw in range(draws):
                    totals[zone, to, draw] += size * registers[a, draw]
                    total += registers[a, draw]
                totals[zone, to, draws] += size
                summaries[to, 0, place] = total / draws


@subroutine
def _weighted_sum(
    table: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    place: int,
    picked: np.ndarray,
    count: int,
    registers: np.ndarray,
    base: int,
    to: int,
) -> None:
    """Five rows at a time, with the last pass ending in `to`. Those past `count` have no weight."""
    passes, spare = max((count + 4) // 5, 1), len(registers) - 1
    for number in range(passes):
        target = to if (passes - number) % 2 else spare
        p, u = _entry(index, weight, place, picked, count, 5 * number)
        q, v = _entry(index, weight, place, picked, count, 5 * number + 1)
        r, w = _entry(index, weight, place, picked, count, 5 * number + 2)
        s, x = _entry(index, weight, place, picked, count, 5 * number + 3)
        t, y = _entry(index, weight, place, picked, count, 5 * number + 4)
        for draw in range(table.shape[1]):
            total = (
                u * table[p, draw] + v * table[q, draw] + w * table[r, draw] + x * table[s, draw] + y * table[t, draw]
            )
            registers[target, draw] = total + registers[base, draw] if base else total
        base = target


@subroutine
def _entry(index: np.ndarray, weight: np.ndarray, place: int, picked: np.ndarray, count: int, k: int) -> tuple:
    return (index[picked[k], place], weight[picked[k], place]) if k < count else (np.uint32(0), _f(0))


@subroutine
def _move_to_corner(
    table: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    means: np.ndarray,
    first: int,
    place: int,
    corner: int,
    registers: np.ndarray,
    source: int,
    to: int,
) -> None:
    """In a sum that holds an interpolated field, make that field vary about its mean as it does at one corner."""
    one, other = first + (corner + 1) % 3, first + (corner + 2) % 3
    p, q, r = index[first + corner, place], index[one, place], index[other, place]
    v, w = weight[one, place], weight[other, place]
    centre = v * (means[p] - means[q]) + w * (means[p] - means[r])
    for draw in range(table.shape[1]):
        move = v * (table[p, draw] - table[q, draw]) + w * (table[p, draw] - table[r, draw])
        registers[to, draw] = registers[source, draw] + move - centre


@subroutine
def _scatter(
    table: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    means: np.ndarray,
    nodes: np.ndarray,
    first: int,
    place: int,
    registers: np.ndarray,
    source: int,
    to: int,
) -> None:
    """Add to each draw its own centred difference along each edge of the triangle, with a random sign."""
    draws, total = table.shape[1], _f(0)
    for draw in range(draws):
        registers[to, draw] = registers[source, draw]
    for corner in range(3):
        one, other = first + corner, first + (corner + 1) % 3
        u, v = weight[one, place], weight[other, place]
        size = _f(math.copysign(math.sqrt(abs(u * v)), u + v))  # a varying slope's covariate may be negative
        p, q = min(index[one, place], index[other, place]), max(index[one, place], index[other, place])
        edge, centre = _hash(_hash(nodes[p]) + nodes[q]), means[p] - means[q]
        for draw in range(draws):
            # Opposite signs in a pair: where its draws mirror each other, what is added is uncorrelated with them.
            sign = _f(1 - 2 * ((_hash(edge + (draw >> 1)) ^ draw) & 1))
            added = sign * size * (table[p, draw] - table[q, draw] - centre)
            registers[to, draw] += added
            total += added
    for draw in range(draws):
        registers[to, draw] -= total / _f(draws)


@subroutine
def _hash(number: int) -> int:
    """31 bits that look random. Products with the golden ratio's bits mix upwards, and shifts mix back down."""
    for _ in range(3):
        number = (number & 0x7FFFFFFF) * 0x9E3779B1 & 0x7FFFFFFF
        number ^= number >> 15
    return number


@subroutine
def _blended(earlier: np.float32, value: np.float32, share: np.float32) -> np.float32:
    return value if share == 1 else earlier + share * (value - earlier)


@subroutine
def _sigmoid(registers: np.ndarray, source: int, to: int) -> None:
    """Four draws at a time, since each is a long chain of steps that wait for one another."""
    draws = registers.shape[1]
    quarter = np.uint64(draws // 32 * 8)
    for a in range(quarter):
        b = a + quarter
        c = b + quarter
        d = c + quarter
        found = _expit(registers[source, a]), _expit(registers[source, b])
        more = _expit(registers[source, c]), _expit(registers[source, d])
        registers[to, a], registers[to, b], registers[to, c], registers[to, d] = found + more
    for rest in range(np.uint64(4 * quarter), np.uint64(draws)):
        registers[to, rest] = _expit(registers[source, rest])


@subroutine
def _expit(x: np.float32) -> np.float32:
    """Within 0.00003. x is held within 25, short of the tiny numbers that slow a processor.

    In fixed point, the high bits of a power of two are its exponent, and a cubic gives the rest.
    """
    power = (x if x < _f(25) else _f(25)) * _f(-(2**23) / math.log(2))
    bits = np.int32(power if power < _f(36 * 2**23) else _f(36 * 2**23))
    m = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    cubic = _f(0.45253963) + m * (_f(0.47764690) + m * (_f(-0.00841470) + m * _f(0.07822817)))
    return _f(1) / (_f(1) + np.int32(_f(cubic).view(np.int32) + (bits & -0x800000)).view(np.float32))


@subroutine
def _logit(p: np.float32) -> np.float32:
    """The odds' exponent is read from their bits, and the rest is a series for the inverse hyperbolic tangent."""
    rest = _f(1) - p
    bits = _f((p if p > _f(1e-12) else _f(1e-12)) / (rest if rest > _f(6e-8) else _f(6e-8))).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - _f(1)) / (mantissa + _f(1))
    return _f(exponent) * _f(math.log(2)) + s * (_f(2) + s * s * (_f(2 / 3) + s * s * _f(0.41)))


@subroutine
def _moments(registers: np.ndarray, row: int) -> tuple[np.float32, np.float32]:
    """The mean's distance from the first draw, and the SD."""
    shift, total, square, draws = registers[row, 0], _f(0), _f(0), registers.shape[1]
    for draw in range(draws):
        excess = registers[row, draw] - shift
        total += excess
        square += excess * excess
    total /= _f(draws)
    return total, _f(math.sqrt(abs(square / _f(draws) - total * total)))


@subroutine
def _summarise(
    registers: np.ndarray,
    row: int,
    order: int,
    keys: np.ndarray,
    hints: np.ndarray,
    summaries: np.ndarray,
    output: int,
    place: int,
    corner: int,
    share: np.float32,
) -> np.float32:
    """Blend the SD and three order statistics of `row` into the output, and return its mean.

    The order statistics are sought in `order`, an increasing function of `row`.
    Each draw gets a distinct integer key: its standardised value, with its own number in the lowest bits.
    """
    draws = len(keys)
    offset, spread = _moments(registers, row)
    mean, earlier = registers[row, 0] + offset, summaries[output, 1, place]
    summaries[output, 1, place] = math.sqrt(_blended(earlier * earlier, spread * spread, share))
    if order != row:
        offset, spread = _moments(registers, order)
    numbering = 1
    while numbering < draws:
        numbering *= 2
    unit = 0.6 * _KEY_LIMIT / math.sqrt(draws)  # no draw is further from the mean than the root of their number
    scale, centre = _f(unit / spread if 1e-15 < spread < 1e18 else 0), registers[order, 0] + offset
    mask, number = np.int32(-numbering), np.int32(0)
    for draw in range(draws):
        keys[draw] = np.int32(np.int32((registers[order, draw] - centre) * scale) & mask) | number
        number = np.int32(number + 1)
    least = _f(-np.inf)
    for which in range(3):
        rank = round((0.025 + 0.475 * which) * (draws - 1))
        stride = unit / (draws * (0.4 if which == 1 else 0.06))
        hints[output, corner, which] = key = _select(keys, rank, hints[output, corner, which], stride)
        value = _blended(summaries[output, 2 + which, place], registers[row, key & (numbering - 1)], share)
        summaries[output, 2 + which, place] = least = max(least, value)
    return mean


@subroutine
def _select(keys: np.ndarray, rank: int, guess: int, stride: float) -> int:
    """The key that has `rank` others below it. `guess` and `stride`, the usual gap near it, only affect the speed."""
    low, high, at_low, at_high = -_KEY_LIMIT, _KEY_LIMIT, 0, len(keys)
    for _ in range(len(keys)):  # each pass rules out a key at least
        below, after, before = _neighbours(keys, guess)
        miss = rank - below + 0.5
        if abs(miss) < 1:
            return after if miss > 0 else before
        if miss > 0:
            low, at_low = after + 1, below + 1
        else:
            high, at_high = before, below - 1
        if abs(miss) < _KEYS_TO_WALK:
            guess = low if miss > 0 else high
        elif low > -_KEY_LIMIT and high < _KEY_LIMIT:
            guess = int(low + (high - low) * min(max((rank + 0.5 - at_low) / (at_high - at_low), 0.05), 0.95))
        else:
            step, stride = guess + miss * stride, 2 * stride
            guess = int(min(max(step, low), high))
    return 0  # only draws that are not numbers come this far


@subroutine
def _neighbours(keys: np.ndarray, guess: int) -> tuple[int, int, int]:
    """How many keys are below `guess`, the least that is not, and the greatest that is.

    Unsigned differences wrap round, so the least is that to the next key up, and the greatest to the next down.
    """
    level, below, least, greatest = np.int32(guess), np.int32(0), np.uint32(0xFFFFFFFF), np.uint32(0)
    for draw in range(len(keys)):
        gap = np.int32(keys[draw] - level)
        below = np.int32(below - (gap >> 31))
        least, greatest = min(least, np.uint32(gap)), max(greatest, np.uint32(gap))
    return int(below), guess + int(np.int32(least)), guess + int(np.int32(greatest))
